# Reference values for tests/results/test_small_samples.py, from lm, lmerTest,
# emmeans and nlme. The simulated data are stored with the results. Run in this folder:
#   Rscript small_samples.R
suppressMessages({library(lmerTest); library(emmeans); library(nlme); library(jsonlite)})
set.seed(1)
emm_options(lmer.df = "satterthwaite")

d <- expand.grid(t = 0:5, id = sprintf("s%02d", 1:12), stringsAsFactors = FALSE)
number <- as.integer(factor(d$id))
d$arm <- c("a", "b", "c")[1 + number %% 3]
d$site <- sprintf("k%d", (number + 1) %/% 2)
d$item <- sprintf("i%d", d$t)
d$cue <- c("u", "v")[1 + d$t %% 2]
d$w <- round(runif(72, 0.3, 3), 2)
d$x <- round(rnorm(72, 5), 2)
d$y <- round(0.5 * (d$arm == "b") + 0.3 * d$t + rnorm(12)[number] + rnorm(6)[factor(d$site)] +
  rnorm(12, 0, 0.4)[number] * d$t + rnorm(6, 0, 0.8)[d$t + 1] + rnorm(72, 0, 0.7), 3)
noise <- rnorm(72)
d$flat <- round(noise - 0.8 * ave(noise, d$id), 3)
d$kept <- runif(72) > ifelse(number <= 4, 0.5, 0.15)
d$centred <- d$x - mean(d$x[d$kept])
some <- d[d$kept, ]
read <- function(name) read.csv(file.path("parity_data", paste0(name, ".csv")))
sets <- list(balanced = d, unbalanced = some, oats = read("oats"), sleepstudy = read("sleepstudy"))

mixed <- function(formula, data, weighted = FALSE, reml = TRUE) {
  rows <- sets[[data]]
  rows$weight <- if (weighted) rows$w else 1
  control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
  fit <- lmer(as.formula(formula), rows, weights = weight, REML = reml, control = control)
  table <- anova(fit)
  list(
    formula = formula, data = data, weights = if (weighted) "w", method = if (reml) "reml" else "ml",
    coefficients = unname(coef(summary(fit))[, c(1, 2, 3, 5)]),
    terms = rownames(table), anova = unname(as.matrix(table[, 3:6]))
  )
}
cases <- list(
  split_plot = mixed("Y ~ N * V + (1 | B/V)", "oats"),
  sleepstudy = mixed("Reaction ~ Days + (Days | Subject)", "sleepstudy"),
  balanced = mixed("y ~ arm * cue + (1 | id)", "balanced"),
  unbalanced = mixed("y ~ arm * cue + (1 | id)", "unbalanced"),
  weighted = mixed("y ~ arm * cue + (1 | id)", "unbalanced", weighted = TRUE),
  slopes = mixed("y ~ arm + t + (t | id)", "unbalanced"),
  crossed = mixed("y ~ arm * cue + (1 | id) + (1 | item)", "unbalanced"),
  nested = mixed("y ~ arm + x + (1 | site/id)", "unbalanced"),
  zero_variance = mixed("flat ~ arm + cue + (1 | id)", "balanced"),
  covariate = mixed("y ~ arm * centred + (1 | id)", "unbalanced"),
  polynomial = mixed("y ~ arm * poly(x, 2) + (1 | id)", "unbalanced"),
  nested_coding = mixed("y ~ arm / cue + (1 | id)", "unbalanced")
)

limits <- function(found) {
  found <- confint(found)
  unname(as.matrix(found[, ncol(found) - 4:0]))
}
slopes <- lmer(y ~ arm * t + (t | id), some)
means <- emmeans(slopes, ~ t | arm, at = list(t = c(0, 2, 5)))
serial <- gls(y ~ arm + t, some, corAR1(form = ~ t | id))
sleep8 <- sleep[sleep$ID %in% 1:4, ]
plain <- lm(extra ~ group, sleep8)
write_json(
  list(
    data = d, cases = cases,
    means = limits(means),
    differences = limits(contrast(means, "trt.vs.ctrl", by = "t", adjust = "none")),
    trends = limits(emtrends(slopes, ~arm, "t")),
    serial = limits(emmeans(serial, ~ t | arm, at = list(t = c(0, 5)), mode = "satterthwaite")),
    sleep = list(
      limits = unname(confint(plain)), p = unname(coef(summary(plain))[, 4]),
      prediction = unname(predict(plain, data.frame(group = c("1", "2")), interval = "prediction"))
    )
  ),
  "small_samples.json", digits = 8, auto_unbox = TRUE, null = "null", dataframe = "columns"
)
