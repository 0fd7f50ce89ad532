# Shared by the R sides of the simulations: apply a function to each data set in a folder's
# data.csv, and print one line of JSON for each.
folder <- commandArgs(trailingOnly = TRUE)[1]
job <- jsonlite::fromJSON(file.path(folder, "job.json"))
everything <- read.csv(file.path(folder, "data.csv"), stringsAsFactors = TRUE)

each_replicate <- function(analyse) {
  for (data in split(everything, everything$replicate)) {
    start <- proc.time()
    set.seed(data$replicate[1])
    output <- tryCatch(
      suppressMessages(suppressWarnings(analyse(data))),
      error = function(e) list(error = conditionMessage(e))
    )
    output$replicate <- data$replicate[1]
    output$seconds <- sum((proc.time() - start)[1:2])
    cat(jsonlite::toJSON(output, auto_unbox = TRUE, digits = 10), "\n", sep = "")
    flush(stdout())
  }
}
