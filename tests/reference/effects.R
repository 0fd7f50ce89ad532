# Reference values for tests/parity/test_effects.py, from marginaleffects and emmeans. Run from this
# folder. The data are in parity_data/, whose README gives their sources.
suppressMessages({
  library(marginaleffects); library(emmeans); library(mgcv); library(MASS); library(lmerTest)
  library(jsonlite)
})
data_of <- function(name) na.omit(read.csv(file.path("parity_data", paste0(name, ".csv")), stringsAsFactors = TRUE))
averaged <- function(x) list(estimate = I(x$estimate), se = I(x$std.error))
means <- function(x) {
  x <- as.data.frame(confint(x))
  se <- match("SE", names(x))
  list(estimate = I(x[[se - 1]]), se = I(x$SE), lower = I(x[[se + 2]]), upper = I(x[[se + 3]]))
}
effects <- function(fit, factor, number, odds = FALSE, ...) {
  by <- setNames(list(sort(unique(insight::get_data(fit)[[factor]]))), factor)
  compare <- function(how) averaged(avg_comparisons(fit, variables = factor, comparison = how, ...))
  out <- list(
    means = averaged(avg_predictions(fit, variables = by, type = "response", ...)),
    difference = compare("difference"), log_ratio = compare("lnratioavg"),
    slope = averaged(avg_slopes(fit, variables = number, ...))
  )
  if (odds) out$log_odds_ratio <- compare("lnoravg")
  out
}

birthwt <- data_of("birthwt"); quine <- data_of("quine"); air <- data_of("airquality")
epil <- data_of("epil"); toenail <- data_of("toenail"); chicks <- data_of("ChickWeight")
insurance <- data_of("Insurance"); menarche <- data_of("menarche")
birthwt$race <- factor(birthwt$race); air$Month <- factor(air$Month)
chicks$Diet <- factor(chicks$Diet); insurance$District <- factor(insurance$District)

low <- glm(low ~ smoke * age + race + lwt + ht, binomial, birthwt)
nails <- gam(outcome ~ treatment + s(time, by = treatment, k = 5), family = binomial, data = toenail, method = "REML")
ozone <- gam(Ozone ~ Month + s(Temp, k = 6) + s(Wind, k = 6), family = Gamma("log"), data = air, method = "REML")
seizures <- gam(y ~ trt * lbase + lage + period, family = nb(), data = epil, method = "REML")
claims <- glm(Claims ~ District + Group + Age + offset(log(Holders)), poisson, insurance)
absence <- gam(Days ~ Eth * Age + Sex, family = nb(), data = quine, method = "REML")
growth <- lmer(weight ~ Diet * Time + (Time | Chick), chicks)
onset <- dose.p(glm(cbind(Menarche, Total - Menarche) ~ Age, binomial, menarche), p = c(0.1, 0.5))

write_json(
  list(
    versions = sapply(c("marginaleffects", "emmeans"), function(p) format(packageVersion(p)), simplify = FALSE),
    standardised = list(
      birthwt = effects(low, "smoke", "lwt", odds = TRUE),
      toenail = effects(nails, "treatment", "time", odds = TRUE),
      airquality = effects(ozone, "Month", "Temp"),
      epil = effects(seizures, "trt", "lbase")
    ),
    others = list(
      claims = averaged(avg_predictions(claims, variables = "District", type = "response")),
      ozone_curve = averaged(avg_predictions(ozone, variables = list(Temp = c(60, 70, 80, 90)), type = "response")),
      slopes_by_race = averaged(avg_slopes(low, variables = "age", by = "race")),
      odds_ratio = means(pairs(emmeans(low, ~smoke, at = list(age = 25), type = "response"), reverse = TRUE)),
      absence = means(emmeans(absence, ~Eth, type = "response", df = Inf)),
      growth = means(contrast(emmeans(growth, ~Diet, at = list(Time = 21), lmer.df = "satterthwaite"), "trt.vs.ctrl", adjust = "none")),
      trends = means(emtrends(growth, ~Diet, "Time", lmer.df = "satterthwaite")),
      onset = list(estimate = I(as.vector(onset)), se = I(c(attr(onset, "SE"))))
    )
  ),
  "effects.json", auto_unbox = TRUE, digits = 8
)
