# Mixed models for repeated measures by mmrm and nlme, for tests/correlation/test_mmrm.py.
# Run from this folder: Rscript repeated_measures.R
suppressMessages({library(mmrm); library(nlme); library(jsonlite)})

write.csv(geepack::dietox[c("Pig", "Time", "Cu", "Weight")], "parity_data/dietox.csv", row.names = FALSE)
fev <- fev_data[!is.na(fev_data$FEV1), c("USUBJID", "VISITN", "ARMCD", "FEV1_BL", "FEV1")]
write.csv(format(fev, digits = 7, trim = TRUE), "parity_data/fev.csv", row.names = FALSE, quote = FALSE)

trial <- function(file, id, week, arm, y, keep = function(d) TRUE) {
  d <- read.csv(file.path("parity_data", file))
  d <- data.frame(id = factor(d[[id]]), week = d[[week]], arm = factor(d[[arm]]), y = d[[y]])
  d <- droplevels(d[keep(d), ])
  transform(d, visit = factor(week))
}
trials <- list(
  dietox = trial("dietox.csv", "Pig", "Time", "Cu", "Weight"),
  chicks = trial("ChickWeight.csv", "Chick", "Time", "Diet", "weight", function(d) d$week %% 4 == 0),
  milk = trial("Milk.csv", "Cow", "Time", "Diet", "protein", function(d) d$week %% 3 == 1),
  fev = trial("fev.csv", "USUBJID", "VISITN", "ARMCD", "FEV1")
)

by_mmrm <- function(d, kind, reml) {
  formula <- as.formula(sprintf("y ~ arm * visit + %s(visit | id)", kind))
  fit <- mmrm(formula, d, reml = reml, method = "Satterthwaite", optimizer = "nlminb",
              optimizer_control = list(eval.max = 5000, iter.max = 5000))
  table <- summary(fit)$coefficients
  last <- diag(nrow(table))[grepl(":", rownames(table)), ]
  list(estimate = unname(table[, 1]), se = unname(table[, 2]), df = unname(table[, 3]),
       covariance = unname(VarCorr(fit)), loglik = as.numeric(logLik(fit)),
       interaction_f = df_md(fit, last)$f_stat)
}
results <- list()
for (name in names(trials)) {
  for (kind in c("us", "ar1h", "csh")) {
    results[[paste(name, kind, "reml")]] <- by_mmrm(trials[[name]], kind, TRUE)
  }
  results[[paste(name, "us", "ml")]] <- by_mmrm(trials[[name]], "us", FALSE)
}

# A random intercept beside errors whose SD is a power of the time, and differs by arm.
fit <- lme(y ~ arm + week, trials$milk, ~ 1 | id, corCAR1(form = ~ week | id),
           varComb(varPower(form = ~week), varIdent(form = ~ 1 | arm)),
           control = lmeControl(msTol = 1e-12, tolerance = 1e-10, msMaxIter = 500))
results$lme <- list(estimate = unname(fixef(fit)), se = unname(sqrt(diag(vcov(fit)))),
                    loglik = as.numeric(logLik(fit)), power = coef(fit$modelStruct$varStruct)[[1]])
results$versions <- sapply(c("mmrm", "nlme"), function(p) as.character(packageVersion(p)))
write_json(results, "repeated_measures.json", digits = I(9), auto_unbox = TRUE)
