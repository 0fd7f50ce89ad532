# Writes the data sets of the parity tests that bgam does not bundle, and their credits.
# From the repository root: Rscript tests/reference/parity_data.R

folder <- "tests/reference/parity_data"
save_csv <- function(data, name) {
  write.csv(data, file.path(folder, paste0(name, ".csv")), row.names = FALSE, quote = FALSE)
}

source_of <- function(name, package) {
  page <- tools::Rd_db(package)[[paste0(name, ".Rd")]]
  tags <- vapply(page, attr, "", "Rd_tag")
  section <- page[[c(which(tags == "\\source"), which(tags == "\\references"))[1]]]
  text <- capture.output(tools::Rd2txt(section, fragment = TRUE))
  trimws(gsub("\\s+", " ", paste(text, collapse = " ")))
}

public <- list(
  datasets = c("airquality", "ChickWeight", "quakes", "sleep", "swiss", "trees"),
  MASS = c("birthwt", "epil", "GAGurine", "housing", "Insurance", "mcycle", "menarche", "oats",
           "quine"),
  nlme = "Milk",
  lme4 = c("cbpp", "grouseticks", "Pastes", "Penicillin", "sleepstudy", "toenail", "VerbAgg")
)
credits <- character()
for (package in names(public)) for (name in public[[package]]) {
  data(list = name, package = package)
  kept <- if (name == "VerbAgg") c("id", "item", "btype", "mode", "r2") else TRUE
  save_csv(as.data.frame(get(name))[kept], name)
  credits <- c(credits, sprintf("| `%s::%s` | %s |", package, name, source_of(name, package)))
}
writeLines(c(
  "# Data for the parity tests", "",
  "`simulated.csv` is simulated by `../parity_data.R`. The other files are measured data that ship",
  "with R and its packages, whose help pages give these sources.", "",
  "| Data set | Source |", "|---|---|", credits
), file.path(folder, "README.md"))

set.seed(20)
n <- 300
x <- runif(n)
z <- runif(n)
v <- runif(n)
cell <- sample(rep(0:24, length.out = n))
g <- sample(rep(1:3, length.out = n))
id <- rep(1:20, each = 15)
f <- sin(2 * pi * x) + 3 * (z - 0.4)^2
field <- sin(cell %/% 5) + 0.4 * (cell %% 5)
own <- rnorm(20, 0, 0.7)[id]
own_slope <- 0.5 * own + rnorm(20, 0, 0.8)[id]
w <- sample(1:4, n, TRUE)
latent <- f + rnorm(n, 0, 0.5)
ordinal <- 1 + findInterval(1.5 * f + rlogis(n), c(-1, 0.5, 2))
kept <- runif(n) > plogis(-1.5 + 1.5 * v)
simulated <- data.frame(
  x, z, v, w, g = letters[g], id = sprintf("s%02d", id),
  region = sprintf("r%d%d", cell %/% 5, cell %% 5),
  normal = f + rnorm(n, 0, 0.8 / sqrt(w)),
  surface = 2 * exp(-8 * (x - 0.3)^2 - 5 * (z - 0.6)^2) + g * x * z + sin(3 * v) + rnorm(n, 0, 0.3),
  grouped = sin(2 * pi * x + g / 2) * g / 2 + g + own + rnorm(n, 0, 0.4),
  spatial = field + sin(2 * pi * x) + rnorm(n, 0, 0.7),
  spatial_count = rpois(n, exp(0.6 * field)),
  count = rpois(n, w * exp(0.7 * f)),
  subject_count = rpois(n, exp(1.2 + own + own_slope * (2 * x - 1))),
  binary = rbinom(n, 1, plogis(1.5 * f - 0.5)),
  share = rbinom(n, 3 * w, plogis(f + own + own_slope * (2 * x - 1))) / (3 * w), trials = 3 * w,
  overdispersed = rnbinom(n, mu = exp(1 + f), size = 3),
  proportion = rbeta(n, 12 * plogis(f - 0.3), 12 * plogis(0.3 - f)),
  heavy = f + 0.4 * rt(n, 4.5),
  amount = mgcv::rTweedie(exp(f), p = 1.4, phi = 1.2),
  positive = rgamma(n, shape = exp(1 + 1.5 * sin(pi * v)), rate = exp(1 + 1.5 * sin(pi * v) - f / 2)),
  spread = f + rnorm(n, 0, exp(-1 + sin(2 * pi * v) / 2)),
  grade = ordinal, coarse_grade = pmin(ordinal, 3),
  clipped = pmin(pmax(latent, -0.4), 1.4),
  status = c("left", "none", "right")[1 + findInterval(latent, c(-0.4, 1.4))],
  inflated = kept * rpois(n, exp(1.2 + 0.6 * f)),
  inflated_wide = kept * rnbinom(n, mu = exp(1.6 + 0.6 * f), size = 4)
)
numbers <- vapply(simulated, is.double, TRUE) & names(simulated) != "share"
simulated[numbers] <- lapply(simulated[numbers], signif, 5)
save_csv(simulated, "simulated")
