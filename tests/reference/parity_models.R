# The models that parity.R fits.

sim <- "simulated"
four <- "y ~ s(x0) + s(x1) + s(x2) + s(x3)"
beyond <- list(times = c(-5, 0, 2.5, 11.1, 17, 21.7, 29, 33.3, 47, 57, 60, 66))

# One-dimensional bases, between and beyond the data too
for (bs in c("tp", "cr", "ps", "bs", "ts", "cs", "gp")) {
  by_mgcv(paste0(bs, "_mcycle"), "mcycle", sprintf('accel ~ s(times, bs="%s", k=15)', bs), at = beyond)
  by_mgcv(paste0(bs, "_poisson"), sim, sprintf('count ~ s(x, bs="%1$s") + s(z, bs="%1$s") + offset(log(w))', bs), "poisson")
}
by_mgcv("tp_m3", "mcycle", "accel ~ s(times, m=3, k=12)")
by_mgcv("tp_m1", "saturating", "y ~ s(x, m=1)")
by_mgcv("ps_orders", "saturating", 'y ~ s(x, bs="ps", m=c(3,1), k=12)')
by_mgcv("bs_orders", "saturating", 'y ~ s(x, bs="bs", m=c(3,1))')
by_mgcv("gp_range", "saturating", 'y ~ s(x, bs="gp", m=c(2,1.5,1))')
by_mgcv("cr_knots", "mcycle", 'accel ~ s(times, bs="cr", k=7)', knots = list(times = c(2, 14, 20, 26, 32, 40, 58)))
for (bs in c("cc", "cp")) {
  by_mgcv(paste0(bs, "_nottem"), "nottem", sprintf('temp ~ s(year) + s(month, bs="%s")', bs), knots = list(month = c(0.5, 12.5)))
  by_mgcv(paste0(bs, "_binary"), sim, sprintf('binary ~ s(x, bs="%s", k=8) + z', bs), "binomial", knots = list(x = c(0, 1)))
}
by_mgcv("ad_mcycle", "mcycle", 'accel ~ s(times, bs="ad")')
by_mgcv("ad_saturating", "saturating", 'y ~ s(x, bs="ad", k=20, m=3)')

# A five by five grid of regions
cells <- expand.grid(column = 0:4, row = 0:4)
regions <- sprintf("r%d%d", cells$row, cells$column)
adjacent <- as.matrix(dist(cells)) == 1
neighbours <- setNames(lapply(1:25, function(i) which(adjacent[i, ])), regions)
by_map <- function(name, formula, ...) {
  by_mgcv(name, sim, formula, ..., knots = list(region = lapply(neighbours, function(i) regions[i])),
          r = sub('bs="mrf"', 'bs="mrf", xt=list(nb=neighbours)', formula), r_knots = NULL)
}
by_map("mrf_full", 'spatial ~ s(region, bs="mrf") + s(x)')
by_map("mrf_poisson", 'spatial_count ~ s(region, bs="mrf")', "poisson")
by_map("mrf_low_rank", 'spatial ~ s(region, bs="mrf", k=11) + s(x)')

# Several covariates
by_mgcv("tp2_trees", "trees", "Volume ~ s(Girth, Height, k=12)", "gamma")
by_mgcv("tp2_quakes", "quakes", "depth ~ s(long, lat, k=40)")
by_mgcv("tp3", sim, "surface ~ s(x, z, v, k=40)")
by_mgcv("tp2_by", sim, "surface ~ g + s(x, z, by=g, k=12) + s(v)")
by_mgcv("gp2", sim, 'surface ~ s(x, z, bs="gp", k=25) + g')
by_mgcv("te_simulated", sim, "surface ~ te(x, z) + s(v) + g")
by_mgcv("te_airquality", "airquality", "log(Ozone) ~ te(Wind, Temp, k=c(4,5)) + s(Solar.R)")
by_mgcv("te_tp", sim, 'surface ~ te(x, z, bs="tp") + g')
by_mgcv("te_ps", sim, 'count ~ te(x, z, bs="ps", k=c(6,5)) + offset(log(w))', "poisson")
by_mgcv("te_cyclic", "nottem", 'temp ~ te(month, year, bs=c("cc","cr"), k=c(7,4))', knots = list(month = c(0.5, 12.5)))
by_mgcv("te_three", sim, "surface ~ te(x, z, v, k=4) + g")
by_mgcv("te_by", sim, "surface ~ g + te(x, z, by=g, k=4) + s(v)")
by_mgcv("te_d", sim, "surface ~ te(x, z, v, d=c(2,1), k=c(12,4)) + g")
by_mgcv("te_d_quakes", "quakes", 'stations ~ te(long, lat, mag, d=c(2,1), bs=c("tp","cr"), k=c(10,4))', "poisson")
by_mgcv("ti_simulated", sim, "surface ~ s(x) + s(z) + ti(x, z) + s(v) + g")
by_mgcv("ti_airquality", "airquality", "Ozone ~ ti(Wind) + ti(Temp) + ti(Wind, Temp, k=4)", "gamma")

# by, id, fx, select and overlapping terms
by_mgcv("by_tumour", "tumour_oxygen", "StO2 ~ Group + s(Day, by=Group, k=5)")
by_mgcv("by_factor_additive", "factor_additive", "y ~ x0 + s(x1) + s(x2, by=x0)")
by_mgcv("by_numeric", sim, "surface ~ s(z) + s(x, by=v)")
by_mgcv("by_numeric_airquality", "airquality", "Ozone ~ s(Temp, by=Wind, k=6) + s(Temp, k=6)")
by_mgcv("by_ordered", sim, "grouped ~ g + s(x) + s(x, by=g)", ordered = "g")
by_mgcv("by_ordered_tumour", "tumour_oxygen", "StO2 ~ Group + s(Day, k=5) + s(Day, by=Group, k=5)", ordered = "Group")
by_mgcv("id_levels", sim, "grouped ~ g + s(x, by=g, id=1)")
by_mgcv("id_tumour", "tumour_oxygen", "StO2 ~ Group + s(Day, by=Group, k=5, id=1)")
by_mgcv("id_covariates", "factor_additive", "y ~ x0 + s(x1, id=1) + s(x2, id=1)")
by_mgcv("fx_only", "mcycle", "accel ~ s(times, k=9, fx=TRUE)")
by_mgcv("fx_mixed", sim, "binary ~ s(x) + s(z, k=4, fx=TRUE)", "binomial")
by_mgcv("fx_te", sim, "surface ~ te(x, z, k=4, fx=TRUE) + s(v)")
by_mgcv("select_normal", "four_normal", four, select = TRUE)
by_mgcv("select_airquality", "airquality", "log(Ozone) ~ s(Solar.R) + s(Wind) + s(Temp) + s(Day)", select = TRUE)
by_mgcv("select_cr_poisson", sim, 'count ~ s(x, bs="cr") + s(z, bs="cr") + s(v, bs="cr") + log(w)', "poisson", select = TRUE)
by_mgcv("select_te", sim, "surface ~ te(x, z) + s(v)", select = TRUE)
by_mgcv("overlap_linear", "saturating", "y ~ x + s(x)")
# mgcv leaves this model rank-deficient, and its AIC moves by 1.0 with the order of g's levels.
by_mgcv("overlap_by", sim, "grouped ~ g + s(x) + s(x, by=g)", loglik = NULL)
by_mgcv("overlap_by_m1", sim, "grouped ~ g + s(x) + s(x, by=g, m=1)")
by_mgcv("overlap_surface", sim, "surface ~ s(x) + s(z) + s(x, z, k=20)")
by_mgcv("overlap_te", sim, "surface ~ s(x) + te(x, z)")

# Parametric terms, offsets, weights, trials and links
by_mgcv("parametric_only", "birthwt", "low ~ age + log(lwt) + factor(race) * smoke", "binomial")
by_mgcv("parametric_poly", "co2", "uptake ~ treatment * type + poly(conc, 4)", "gamma")
by_mgcv("parametric_mixed", "airquality", "sqrt(Ozone) ~ scale(Wind) + I(Wind^2) + factor(Month) + s(Temp)")
by_mgcv("no_intercept", sim, "grouped ~ g - 1 + s(x)")
by_mgcv("transformed_covariate", "trees", "log(Volume) ~ s(log(Girth)) + s(Height, k=5)")
by_mgcv("four_normal", "four_normal", four)
by_mgcv("four_poisson", "four_poisson", four, "poisson")
by_mgcv("offset_insurance", "Insurance", "Claims ~ factor(District) + Group + Age + offset(log(Holders))", "poisson")
by_mgcv("offset_gaussian", sim, "normal ~ s(x) + offset(z)")
by_mgcv("weights_gaussian", sim, "normal ~ s(x) + s(z)", weights = "w")
by_mgcv("weights_poisson", sim, "overdispersed ~ s(x) + s(z)", "poisson", weights = "w")
# R fits a gamma weight as a precision, but its logLik() counts it as that many copies of the row.
# The AIC here takes the likelihood that was fitted, and the df from mgcv.
precision_loglik <- function(fit) {
  shape <- fit$prior.weights / fit$reml.scale
  sum(dgamma(fit$y, shape, shape / fitted(fit), log = TRUE))
}
by_mgcv("weights_gamma", sim, "positive ~ s(x) + s(z)", "gamma", weights = "w", loglik = precision_loglik)
by_mgcv("trials_weights", sim, "share ~ s(x) + s(z)", "binomial", weights = "trials")
by_mgcv("trials_cbind", "menarche", "cbind(Menarche, Total - Menarche) ~ s(Age)", "binomial")
by_mgcv("binary_birthwt", "birthwt", "low ~ s(age) + s(lwt) + smoke", "binomial")
for (link in c("probit", "cloglog")) {
  by_mgcv(paste0(link, "_binary"), sim, "binary ~ s(x) + s(z)", "binomial", link)
  by_mgcv(paste0(link, "_menarche"), "menarche", "cbind(Menarche, Total - Menarche) ~ s(Age, k=6)", "binomial", link)
}
by_mgcv("gaussian_log", "trees", "Volume ~ s(Girth) + Height", link = "log")
by_mgcv("gaussian_log_gag", "GAGurine", "GAG ~ s(Age)", link = "log")
by_mgcv("gamma_trees", "trees", "Volume ~ s(Girth) + s(Height)", "gamma")
by_mgcv("gamma_inverse", "GAGurine", "GAG ~ s(Age)", "gamma", "inverse")
by_mgcv("gamma_identity", "trees", "Volume ~ s(Girth) + Height", "gamma", "identity")
by_mgcv("poisson_sqrt", "quakes", "stations ~ s(mag) + s(depth)", "poisson", "sqrt")
by_mgcv("poisson_identity", "quakes", "stations ~ s(mag)", "poisson", "identity")

# Random effects as smooths
by_mgcv("re_co2", "co2", 'uptake ~ treatment * type + s(plant, bs="re") + s(conc, by=treatment, k=7)', "gamma")
by_mgcv("re_bar", sim, "grouped ~ g + s(x, by=g) + (1 | id)", r = 'grouped ~ g + s(x, by=g) + s(id, bs="re")')
by_mgcv("re_slope", sim, 'subject_count ~ x + s(id, bs="re") + s(x, id, bs="re")', "poisson")
by_mgcv("re_slope_chicks", "ChickWeight", 'log(weight) ~ factor(Diet) + s(Time) + s(Chick, bs="re") + s(Time, Chick, bs="re")', factors = "Chick")
by_mgcv("re_binary_trial", "binary_trial", "y ~ arm + s(week, by=arm) + (1 | id)", "binomial", r = 'y ~ arm + s(week, by=arm) + s(id, bs="re")')
by_mgcv("fs_subject_curves", "subject_curves", 'y ~ s(t) + s(t, id, bs="fs", m=1, k=8)')
by_mgcv("fs_sleepstudy", "sleepstudy", 'Reaction ~ s(Days, k=5) + s(Days, Subject, bs="fs", m=1, k=5)', factors = "Subject")
by_mgcv("fs_poisson", sim, 'subject_count ~ s(x, id, bs="fs", m=1, k=5)', "poisson")
by_mgcv("sz_simulated", sim, 'grouped ~ s(x) + s(x, g, bs="sz")')
by_mgcv("sz_chicks", "ChickWeight", 'log(weight) ~ s(Time, k=6) + s(factor(Diet), Time, bs="sz", k=6, id=1)',
        r = 'log(weight) ~ s(Time, k=6) + s(Diet, Time, bs="sz", k=6, id=1)', factors = "Diet")

# Mixed models
by_lme4("lmer_intercept", "sleepstudy", "Reaction ~ Days + (1 | Subject)")
by_lme4("lmer_correlated", "sleepstudy", "Reaction ~ Days + (Days | Subject)")
by_lme4("lmer_correlated_ml", "sleepstudy", "Reaction ~ Days + (1 + Days | Subject)", method = "ml")
by_lme4("lmer_three_effects", "ChickWeight", "weight ~ Time + I(Time^2) + (Time + I(Time^2) | Chick)")
by_lme4("lmer_uncorrelated", "sleepstudy", "Reaction ~ Days + (Days || Subject)")
by_lme4("lmer_slope_only", "ChickWeight", "weight ~ Time * factor(Diet) + (0 + Time | Chick)")
by_lme4("lmer_nested", "Pastes", "strength ~ 1 + (1 | batch/cask)")
by_lme4("lmer_crossed", "Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)")
by_lme4("lmer_weights", sim, "grouped ~ x * g + (1 | id)", weights = "w")
by_lme4("glmer_cbpp", "cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", "binomial", "ml")
by_lme4("glmer_epil", "epil", "y ~ lbase * trt + lage + V4 + (1 | subject)", "poisson", "ml")
by_lme4("glmer_correlated", sim, "share ~ x + z + (1 + x | id)", "binomial", "ml", "trials")
by_lme4("glmer_uncorrelated", sim, "subject_count ~ x + (x || id)", "poisson", "ml")
by_lme4("glmer_nested", "grouseticks", "TICKS ~ factor(YEAR) + cHEIGHT + (1 | LOCATION/BROOD)", "poisson", "ml")
by_lme4("glmer_crossed", sim, "overdispersed ~ x + (1 | id) + (1 | region)", "poisson", "ml")

# Families with parameters of their own
by_mgcv("nb_simulated", sim, "overdispersed ~ s(x) + s(z)", "negative_binomial")
by_mgcv("nb_quine", "quine", "Days ~ Eth + Sex + Age + Lrn", "negative_binomial")
by_mgcv("nb_epil", "epil", 'y ~ s(lbase, k=5) + trt + s(subject, bs="re")', "negative_binomial", factors = "subject")
by_mgcv("beta_simulated", sim, "proportion ~ s(x) + s(z)", "beta")
by_mgcv("beta_swiss", "swiss", "I(Agriculture / 100) ~ s(Examination, k=5) + s(Education, k=5)", "beta")
by_mgcv("t_simulated", sim, "heavy ~ s(x) + s(z)", "student_t")
by_mgcv("t_airquality", "airquality", "log(Ozone) ~ s(Temp) + s(Wind)", "student_t")
by_mgcv("tweedie_simulated", sim, "amount ~ s(x) + s(z)", "tweedie")
by_mgcv("tweedie_quine", "quine", "Days ~ Eth + Sex + Age", "tweedie")
# From its own start mgcv stops at a straight line, whose REML score is worse by 10.
by_mgcv("tweedie_ticks", "grouseticks", "TICKS ~ factor(YEAR) + s(HEIGHT)", "tweedie", start = list(sp = exp(-4), scale = 3))
by_mgcv("ordinal_four", sim, "grade ~ s(x) + s(z)", "ordinal", as = ocat(R = 4))
by_mgcv("ordinal_three", sim, "coarse_grade ~ s(x) + z + g", "ordinal", as = ocat(R = 3))
by_mgcv("lognormal_gag", "GAGurine", "GAG ~ s(Age)", "lognormal", r = "log(GAG) ~ s(Age)")
by_mgcv("lognormal_ozone", "airquality", "Ozone ~ s(Temp) + s(Wind)", "lognormal", r = "log(Ozone) ~ s(Temp) + s(Wind)")
bounds <- function(y, status) cbind(y, ifelse(status == "none", y, ifelse(status == "left", -Inf, Inf)))
# logLik() of a cnorm fit is not the censored normal likelihood at its estimates (-326.5 against
# -195.6 for the first model), so the AIC takes the likelihood from here and the df from mgcv.
censored_loglik <- function(fit) with(read_data(sim), {
  sd <- fit$family$getTheta(TRUE)
  z <- (clipped - fitted(fit)) / sd
  sum(ifelse(status == "none", dnorm(z, log = TRUE) - log(sd), pnorm(ifelse(status == "left", z, -z), log.p = TRUE)))
})
for (side in c("s(x) + s(z)", "te(x, z) + g")) {
  by_mgcv(paste0("censored_", sub("\\(.*", "", side)), sim, paste("censored(clipped, status) ~", side),
          r = paste("bounds(clipped, status) ~", side), as = cnorm(), loglik = censored_loglik)
}
by_optim("zip_constant", "inflated ~ s(x, k=6, fx=TRUE) + z", "1", "zero_inflated_poisson")
by_optim("zip_varying", "inflated ~ s(x, k=6, fx=TRUE) + z", "v", "zero_inflated_poisson")
by_optim("zinb_constant", "inflated_wide ~ s(x, k=6, fx=TRUE) + z", "1", "zero_inflated_negative_binomial")
by_optim("zinb_varying", "inflated_wide ~ s(x, k=6, fx=TRUE) + z", "v", "zero_inflated_negative_binomial")

# Two linear predictors. gammals models log(1 / shape), which only flips that predictor's sign.
by_two <- function(name, data, mean, parameter, side, ...) {
  by_mgcv(name, data, c(mean, paste(parameter, "~", side)), ..., r = c(mean, paste("~", side)))
}
log_scale <- gammals(link = list("identity", "identity"))
by_two("gaulss_mcycle", "mcycle", "accel ~ s(times, k=20)", "sigma", "s(times)", as = gaulss(b = 0))
by_two("gaulss_simulated", sim, "spread ~ s(x) + s(z)", "sigma", "s(v)", as = gaulss(b = 0))
by_two("gammals_gag", "GAGurine", "GAG ~ s(Age)", "shape", "s(Age, k=5)", "gamma", as = log_scale)
by_two("gammals_simulated", sim, "positive ~ s(x) + s(z)", "shape", "s(v)", "gamma", as = log_scale)

# The other criteria
for (method in c("ml", "gcv")) {
  by_method <- function(name, ...) by_mgcv(paste0(method, "_", name), ..., method = method)
  by_method("mcycle", "mcycle", "accel ~ s(times, k=20)")
  by_method("by", "tumour_oxygen", "StO2 ~ Group + s(Day, by=Group, k=5)")
  by_method("cr_weights", sim, 'normal ~ s(x, bs="cr") + s(z, bs="cr")', weights = "w")
  by_method("airquality", "airquality", "log(Ozone) ~ s(Solar.R) + s(Wind) + s(Temp)")
  by_method("te", sim, "surface ~ te(x, z) + s(v) + g")
  by_method("re", sim, 'grouped ~ g + s(x) + s(id, bs="re")')
  by_method("select", "factor_additive", "y ~ x0 + s(x1) + s(x2) + s(x3)", select = TRUE)
  by_method("poisson", "four_poisson", four, "poisson")
  by_method("binomial", sim, "binary ~ s(x) + s(z)", "binomial")
  by_method("trials", "menarche", "cbind(Menarche, Total - Menarche) ~ s(Age)", "binomial")
  by_method("gamma", "GAGurine", "GAG ~ s(Age)", "gamma")
}
by_mgcv("ml_nb", sim, "overdispersed ~ s(x) + s(z)", "negative_binomial", method = "ml")
by_mgcv("ml_beta", sim, "proportion ~ s(x) + s(z)", "beta", method = "ml")
