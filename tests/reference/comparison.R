# Writes comparison.json: mgcv's analyses of deviance, and nlme's and lme4's likelihood ratio
# tests. Run from the repository's root.
library(mgcv)

read <- function(name) {
  read.csv(file.path("bgam/datasets/data", paste0(name, ".csv")), stringsAsFactors = TRUE)
}

deviance_case <- function(data, formulas, family = "gaussian", method = "GCV.Cp", test = "F") {
  families <- list(gaussian = gaussian(), gamma = Gamma("log"), poisson = poisson(),
                   negative_binomial = nb())
  fits <- lapply(formulas, function(formula) {
    gam(as.formula(formula), data = read(data), family = families[[family]], method = method)
  })
  table <- do.call(anova, c(fits, test = test))
  list(data = data, formulas = formulas, family = family, method = tolower(sub(".Cp", "", method)),
       resid_df = table[["Resid. Df"]], deviance = table[["Resid. Dev"]], df = I(table$Df[-1]),
       change = I(table$Deviance[-1]), p_value = I(table[[ncol(table)]][-1]),
       aic = sapply(fits, AIC), bic = sapply(fits, BIC))
}

ladder <- paste("y ~ x0 +", c("s(x1)", "s(x1) + s(x2)", "s(x1) + s(x2, by=x0)"))
counts <- c("y ~ s(x1) + s(x2)", "y ~ s(x0) + s(x1) + s(x2)")
deviance <- list(
  deviance_case("saturating", c("y ~ x", "y ~ s(x) + x")),
  deviance_case("factor_additive", ladder),
  deviance_case("factor_additive", ladder, method = "REML"),
  deviance_case("factor_additive", c("y ~ x0 + s(x1) + s(x2)", "y ~ x0 + s(x1, x2)")),
  deviance_case("four_poisson", counts, "poisson", "REML", "Chisq"),
  deviance_case("four_poisson", counts, "negative_binomial", "REML", "Chisq"),
  deviance_case("co2", c("uptake ~ type + s(conc, k=5)", "uptake ~ type + treatment + s(conc, k=5)"),
                "gamma", "ML")
)

nottem <- read("nottem")
errors <- lapply(0:2, function(p) {
  nlme::gls(temp ~ year + factor(month), nottem, method = "ML",
            correlation = if (p > 0) nlme::corARMA(form = ~ month | year, p = p))
})
serial <- anova(errors[[1]], errors[[2]], errors[[3]])
mixed <- anova(lme4::lmer(uptake ~ log(conc) + (1 | plant), read("co2"), REML = FALSE),
               lme4::lmer(uptake ~ log(conc) + type + (1 | plant), read("co2"), REML = FALSE))

jsonlite::write_json(
  list(versions = sapply(c("mgcv", "nlme", "lme4"), packageDescription, fields = "Version"),
       deviance = deviance,
       serial = list(loglik = serial$logLik, p_value = serial[["p-value"]][-1]),
       mixed = list(loglik = mixed$logLik, p_value = mixed[["Pr(>Chisq)"]][-1])),
  "tests/reference/comparison.json", auto_unbox = TRUE, digits = 10
)
