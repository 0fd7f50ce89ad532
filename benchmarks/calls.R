# The worker for mgcv and lme4. Each call is tried with one thread and, if it has a `threads`,
# with all; the faster median is reported.

suppressMessages(library(mgcv))
folder <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(folder, "job.json"))
data <- read.csv(file.path(folder, "data.csv"), stringsAsFactors = TRUE)
call <- str2lang(job$call)
threads <- 1
invisible(eval(str2lang(job$warm_up)))

best <- list(seconds = Inf)
for (threads in if ("threads" %in% all.names(call)) unique(c(1, job$cores)) else 1) {
  times <- replicate(job$repeats, system.time(eval(call))[["elapsed"]])
  if (median(times) < best$seconds) best <- list(seconds = median(times), first_seconds = times[1])
}
best$peak_mb <- as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))) / 1024
cat("\n@", jsonlite::toJSON(best, auto_unbox = TRUE), "\n", sep = "")
