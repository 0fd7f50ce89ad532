# Fits curves with a shape by scam, and writes shapes.json.
# From the repository root: Rscript tests/reference/shapes.R

suppressMessages({library(scam); library(jsonlite)})

by_scam <- function(name, formula, along, family = "gaussian") {
  data <- read.csv(file.path("tests/reference/parity_data", paste0(name, ".csv")))
  own <- switch(family, gamma = Gamma("log"), get(family)())
  fit <- scam(as.formula(formula), family = own, data = data)
  points <- data[order(data[[along]])[round(nrow(data) * seq(0.1, 0.9, 0.1))], ]
  found <- predict(fit, points, se.fit = TRUE)
  list(data = name, formula = formula, family = family, rows = as.integer(rownames(points)) - 1,
       link = as.vector(found$fit), se = as.vector(found$se.fit))
}

models <- list(
  by_scam("abdom", 'y ~ s(x, bs="mpi")', "x"),
  by_scam("GAGurine", 'GAG ~ s(Age, bs="mpd")', "Age", "gamma"),
  by_scam("menarche", 'cbind(Menarche, Total - Menarche) ~ s(Age, bs="mpi")', "Age", "binomial"),
  by_scam("trees", 'Volume ~ s(Girth, bs="micx") + Height', "Girth")
)
write_json(list(versions = paste("scam", packageVersion("scam")), models = models),
           "tests/reference/shapes.json", auto_unbox = TRUE, digits = 6)
