# Fits t2(), bs="sos", pc= and matrix covariates by mgcv, and writes terms.json and three data sets.
# From the repository root: Rscript tests/reference/terms.R

suppressMessages({library(mgcv); library(jsonlite)})
invisible(Sys.setlocale("LC_COLLATE", "C"))
tight <- gam.control(epsilon = 1e-8, newton = list(conv.tol = 1e-8))
path <- function(name) file.path("tests/reference/parity_data", paste0(name, ".csv"))
save_csv <- function(data, name) write.csv(data, path(name), row.names = FALSE, quote = FALSE)

data(Depredations, package = "carData")
save_csv(Depredations[c("longitude", "latitude", "number")], "Depredations")
data(ice.river, package = "tseries")
save_csv(data.frame(flow = c(flow.vat), prec = c(prec), temp = c(temp))[1:730, ], "ice_river")
data(tecator, package = "caret")
spectra <- round(absorp[, seq(3, 100, 5)], 4)
save_csv(data.frame(fat = endpoints[, 2], a = spectra), "tecator")

lagged <- function(x, most) sapply(0:most, function(lag) c(rep(NA, lag), head(x, length(x) - lag)))
across <- function(values, rows) matrix(values, rows, length(values), byrow = TRUE)

# The same columns as tests/parity/test_terms.py adds.
read_data <- function(name) {
  frame <- read.csv(path(name), stringsAsFactors = TRUE)
  n <- nrow(frame)
  if (name == "airquality") {
    frame$heat <- lagged(frame$Temp, 6)
    frame$lag <- across(0:6, n)
  } else if (name == "ice_river") {
    frame$rain <- lagged(frame$prec, 14)
    frame$heat <- lagged(frame$temp, 14)
    frame$lag <- across(0:14, n)
    frame$day <- seq_len(n)
    frame$year <- factor(ifelse(frame$day > 366, "second", "first"))
  } else if (name == "tecator") {
    frame$spectrum <- as.matrix(frame[-1])
    frame$shape <- frame$spectrum - rowMeans(frame$spectrum)
    frame$nm <- across(seq(854, 1044, 10), n)
  } else if (name == "ChickWeight") {
    frame[c("Diet", "Chick")] <- lapply(frame[c("Diet", "Chick")], factor)
  }
  frame
}

lines <- character()
# `points` are where the first smooth is evaluated. With `against`, it is less its value there.
by_mgcv <- function(name, data, formula, family = "gaussian", points = NULL, against = NULL,
                    knots = NULL) {
  frame <- read_data(data)
  as <- switch(family, gaussian = gaussian(), poisson = poisson(), gamma = Gamma("log"))
  r <- as.formula(gsub("C\\((\\w+)\\)", "\\1", formula))
  fit <- gam(r, as, frame, method = "REML", control = tight, knots = knots)
  kept <- setdiff(seq_len(nrow(frame)), fit$na.action)
  rows <- kept[round(seq(1, length(kept), length.out = 10))]
  link <- predict(fit, frame[rows, ], se.fit = TRUE)
  term <- NULL
  if (!is.null(points)) {
    smooth <- fit$smooth[[1]]
    own <- smooth$first.para:smooth$last.para
    X <- PredictMat(smooth, data.frame(points))
    if (!is.null(against)) X <- X - PredictMat(smooth, replace(data.frame(points), names(against), against))
    term <- list(value = c(X %*% coef(fit)[own]), se = sqrt(rowSums(X %*% fit$Vp[own, own] * X)))
  }
  fields <- list(
    data = data, formula = formula, family = family, knots = knots, n = length(kept),
    rows = rows - 1, eta = c(unname(link$fit)), se = c(unname(link$se.fit)), edf = sum(fit$edf),
    points = points, against = against, term = term
  )
  text <- toJSON(Filter(length, fields), auto_unbox = TRUE, digits = I(7))
  lines[[name]] <<- sprintf('"%s": %s', name, text)
}

air <- list(Wind = c(4, 8, 12, 16), Temp = c(90, 80, 70, 60))
by_mgcv("t2_air", "airquality", "log(Ozone) ~ t2(Wind, Temp)", points = air)
by_mgcv("t2_quakes_full", "quakes", "depth ~ t2(long, lat, full=TRUE)")
by_mgcv("t2_air_three", "airquality", "Ozone ~ t2(Wind, Temp, Solar.R, k=3)", "gamma")
by_mgcv("t2_air_order", "airquality", "log(Ozone) ~ s(Wind) + s(Temp) + t2(Wind, Temp, ord=2)")
by_mgcv("t2_air_plate", "airquality", "log(Ozone) ~ t2(Wind, Temp, Day, d=c(2,1), k=c(8,3))")
by_mgcv("t2_quakes", "quakes", "depth ~ t2(long, lat, k=c(6,7))")
by_mgcv("t2_quakes_tp", "quakes", 'depth ~ t2(long, lat, bs="tp")')
by_mgcv("t2_quakes_ps", "quakes", 'stations ~ t2(mag, depth, bs="ps", k=6)', "poisson")
by_mgcv("t2_wolves", "Depredations", "number ~ t2(longitude, latitude)", "poisson")
by_mgcv("t2_trees", "trees", "Volume ~ t2(Girth, Height, k=4)", "gamma")
by_mgcv("t2_river_cycle", "ice_river", 'log(flow) ~ t2(day, temp, bs=c("cc","cr"), k=c(8,4))',
        knots = list(day = c(0, 731)))
by_mgcv("t2_river_by", "ice_river", "log(flow) ~ year + t2(prec, temp, by=year, k=4)")
by_mgcv("t2_chicks", "ChickWeight", 'weight ~ s(Time, k=5) + t2(Time, C(Chick), bs=c("cr","re"), k=4, full=TRUE)')

fiji <- list(lat = c(-35, -25, -18, -12), long = c(179, -179, 183, 167))
by_mgcv("sos_quakes", "quakes", 'depth ~ s(lat, long, bs="sos")', points = fiji)
for (m in c(-2, -1, 1:4)) {
  by_mgcv(paste0("sos_quakes_", m), "quakes", sprintf('depth ~ s(lat, long, bs="sos", m=%d, k=20)', m))
}
by_mgcv("sos_wolves", "Depredations", 'number ~ s(latitude, longitude, bs="sos", k=30)', "poisson")
by_mgcv("sos_margin", "quakes", 'mag ~ te(lat, long, depth, d=c(2,1), bs=c("sos","cr"), k=c(10,4))')

by_mgcv("pc_mcycle", "mcycle", "accel ~ s(times, k=20, pc=10)", points = list(times = c(5, 20, 30, 50)))
by_mgcv("pc_shrunk", "mcycle", 'accel ~ s(times, bs="ts", pc=5)', points = list(times = c(8, 20, 30)))
by_mgcv("pc_origin", "GAGurine", "GAG ~ s(Age, pc=0)", "gamma", points = list(Age = c(1, 5, 15)))
by_mgcv("pc_tensor", "airquality", "log(Ozone) ~ te(Wind, Temp, pc=list(Temp=75, Wind=10))", points = air)
by_mgcv("pc_groups", "ChickWeight", "weight ~ s(Time, by=C(Diet), k=6, pc=0)")
by_mgcv("pc_slope", "airquality", "log(Ozone) ~ s(Temp, by=Wind, pc=70)", points = list(Temp = c(60, 90), Wind = 1))

lags <- list(lag = c(0, 1, 3, 6))
by_mgcv("lag_air", "airquality", "log(Ozone) ~ s(lag, by=heat, k=5) + s(Wind)", points = c(lags, heat = 1))
by_mgcv("lag_air_surface", "airquality", "log(Ozone) ~ te(heat, lag, k=c(4,5)) + s(Wind)",
        points = c(lags, heat = 90), against = list(heat = 70))
by_mgcv("lag_air_sum", "airquality", "log(Ozone) ~ s(heat, k=6)",
        points = list(heat = c(60, 80, 90)), against = list(heat = 70))
by_mgcv("lag_river", "ice_river", "flow ~ s(lag, by=rain) + s(day)", "gamma", points = c(lags, rain = 1))
by_mgcv("lag_river_surface", "ice_river", "log(flow) ~ te(heat, lag)",
        points = c(lags, heat = 8), against = list(heat = 0))
by_mgcv("lag_river_weighted", "ice_river", "log(flow) ~ te(heat, lag, by=rain, k=4)",
        points = c(lags, heat = 5, rain = 1))
nm <- list(nm = c(860, 900, 930, 1000))
by_mgcv("signal_meat", "tecator", "fat ~ s(nm, by=spectrum, k=12)", points = c(nm, spectrum = 1))
by_mgcv("signal_meat_centred", "tecator", 'fat ~ s(nm, by=shape, bs="cr", k=12)',
        points = c(nm, shape = 1), against = list(nm = 950))

writeLines(
  c(sprintf('{"versions": "mgcv %s", "models": {', packageVersion("mgcv")), paste(lines, collapse = ",\n"), "}}"),
  "tests/reference/terms.json"
)
