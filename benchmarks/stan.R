# The worker of nuts.py for rstanarm and brms. brms's program is built and run by CmdStan.

folder <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(folder, "job.json"))
data <- read.csv(file.path(folder, "data.csv"), stringsAsFactors = TRUE)
suppressMessages(library(job$contender, character.only = TRUE))

timed <- function(expression) {
  cat("\n@start\n")
  seconds <- system.time(expression)[["elapsed"]]
  cat("\n@stop\n")
  seconds
}

# Each returns the time, the divergences and a matrix of draws with the chains stacked.
by_rstanarm <- function() {
  family <- switch(job$family,
    gamma = Gamma("log"), negative_binomial = neg_binomial_2(), get(job$family)()
  )
  sample <- function(formula, random, draws) {
    stan_gamm4(as.formula(formula), random = random, family = family, data = data, seed = 1,
               iter = 2 * draws, chains = job$chains, cores = job$cores, refresh = 0)
  }
  sample(job$simpler, NULL, 10)
  random <- if (!is.null(job$grouped)) as.formula(paste("~", job$grouped))
  seconds <- timed(fit <- sample(job$formula, random, job$draws))
  draws <- as.matrix(fit)
  hyper <- grep("^(smooth_sd|Sigma)\\[|^(sigma|shape|reciprocal_dispersion)$", colnames(draws))
  # posterior_linpred does not reproduce the fitted values of a t2 term.
  design <- as.matrix(fit$x)[job$rows, intersect(colnames(fit$x), colnames(draws))]
  list(seconds = seconds, divergences = rstan::get_num_divergent(fit$stanfit),
       draws = cbind(draws[, hyper], draws[, colnames(design)] %*% t(design)))
}

by_brms <- function() {
  family <- switch(job$family,
    gamma = Gamma("log"), negative_binomial = negbinomial(), binomial = bernoulli(), get(job$family)()
  )
  formula <- bf(as.formula(paste(c(job$formula, job$grouped), collapse = " + ")))
  if (!is.null(job$sigma)) formula <- formula + lf(as.formula(job$sigma))
  program <- file.path(folder, "model")
  outputs <- sprintf("%s/chain%d.csv", folder, seq_len(job$chains))
  command <- function(...) stopifnot(system(paste(...)) == 0)
  stancode(as.formula(job$simpler), data, family)
  seconds <- timed({
    writeLines(stancode(formula, data, family), paste0(program, ".stan"))
    inputs <- unclass(standata(formula, data, family))
    plain <- lapply(inputs, function(x) if (is.null(dim(x)) && length(x) == 1) jsonlite::unbox(x) else x)
    jsonlite::write_json(plain, paste0(program, ".json"), digits = NA)
    command("make -s -C", Sys.getenv("CMDSTAN"), program)
    parallel::mclapply(seq_len(job$chains), mc.cores = job$cores, mc.preschedule = FALSE, function(i) {
      command(program, sprintf(
        "id=%d sample num_warmup=%d num_samples=%2$d random seed=1 data file=%s.json output file=%s refresh=0",
        i, job$draws, program, outputs[i]
      ))
    })
  })
  draws <- as.matrix(do.call(rbind, lapply(outputs, read.csv, comment.char = "#")))
  pick <- function(name) draws[, grep(sprintf("^%s(\\.|$)", name), colnames(draws)), drop = FALSE]
  times <- function(values, design) values %*% t(design[job$rows, , drop = FALSE])
  eta <- times(cbind(pick("b_Intercept"), pick("b")), inputs$X) + times(pick("bs"), inputs$Xs)
  for (name in grep("^Zs_[0-9]", names(inputs), value = TRUE)) {
    eta <- eta + times(pick(sub("Zs", "s", name)), inputs[[name]])
  }
  for (name in grep("^Z_[0-9]+_[0-9]+$", names(inputs), value = TRUE)) {
    level <- inputs[[sub("Z_([0-9]+)_.*", "J_\\1", name)]][job$rows]
    eta <- eta + sweep(pick(sub("Z", "r", name))[, level], 2, inputs[[name]][job$rows], "*")
  }
  list(seconds = seconds, divergences = sum(pick("divergent__")),
       draws = cbind(pick("(sds?_.*|cor_.*|sigma|shape)"), eta))
}

run <- if (job$contender == "brms") by_brms() else by_rstanarm()
each <- function(statistic) apply(run$draws, 2, function(x) statistic(matrix(x, ncol = job$chains)))
result <- list(
  seconds = run$seconds, ess = min(each(posterior::ess_bulk)), r_hat = max(each(posterior::rhat)),
  divergences = run$divergences, version = format(packageVersion(job$contender))
)
stopifnot("too few distinct draws for an ESS" = is.finite(result$ess))
cat("\n@", jsonlite::toJSON(result, auto_unbox = TRUE), "\n", sep = "")
