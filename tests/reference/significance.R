# Writes significance.json: mgcv's tests of terms. Run from the repository's root.
library(mgcv)

read <- function(name) {
  data <- read.csv(file.path("bgam/datasets/data", paste0(name, ".csv")), stringsAsFactors = TRUE)
  if (name == "co2") {
    data$treatment <- relevel(data$treatment, "nonchilled")
    data$type <- relevel(data$type, "Quebec")
  }
  if ("id" %in% names(data)) data$id <- factor(data$id)
  data
}

case <- function(data, formula, family = "gaussian", method = "REML", select = FALSE, rows = NULL,
                 knots = NULL) {
  frame <- read(data)
  if (!is.null(rows)) frame <- head(frame, rows)
  families <- list(gaussian = gaussian(), gamma = Gamma("log"), poisson = poisson(),
                   binomial = binomial(), negative_binomial = nb())
  fit <- gam(as.formula(formula), data = frame, family = families[[family]], method = method,
             select = select, knots = knots)
  s <- summary(fit)
  list(data = data, rows = nrow(frame), formula = formula, family = family, select = select,
       knots = knots, method = tolower(sub(".Cp", "", method)),
       coefficients = I(unname(s$p.pv)), smooths = unname(s$s.table),
       terms = if (length(s$pTerms.df)) unname(s$pTerms.table) else list())
}

four <- "y ~ s(x0) + s(x1) + s(x2) + s(x3)"
cases <- list(
  tumour = case("tumour_oxygen", "StO2 ~ Group + s(Day, by=Group, k=5)"),
  co2 = case("co2", "uptake ~ treatment * type + s(plant, bs='re') + s(conc, by=treatment, k=7)",
             "gamma"),
  normal = case("four_normal", four, rows = 120),
  selected = case("four_normal", four, select = TRUE, rows = 120),
  poisson = case("four_poisson", four, "poisson", rows = 100),
  negative_binomial = case("four_poisson", "y ~ s(x0) + s(x1) + x3", "negative_binomial", rows = 150),
  tensor = case("four_normal", "y ~ te(x0, x1, k=4) + s(x3, k=5, fx=TRUE)", rows = 150),
  factor_gcv = case("factor_additive", "y ~ x0 + s(x1) + s(x3)", method = "GCV.Cp"),
  cyclic = case("nottem", "temp ~ s(year) + s(month, bs='cc')", knots = list(month = c(0.5, 12.5))),
  binary = case("binary_trial", "y ~ arm + s(week, k=5) + s(id, bs='re')", "binomial"),
  slopes = case("subject_curves", "y ~ s(t) + s(id, bs='re') + s(t, id, bs='re')", rows = 120),
  curves = case("subject_curves", "y ~ s(t) + s(t, id, bs='fs', m=1, k=5)", rows = 120)
)
jsonlite::write_json(list(mgcv = as.character(packageVersion("mgcv")), cases = cases),
                     "tests/reference/significance.json", auto_unbox = TRUE, digits = I(7),
                     null = "null")
