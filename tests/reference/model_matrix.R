# Writes model_matrix.json: R's model.matrix on a small simulated frame, without the columns
# that lm would drop as aliased. Run from this folder: Rscript model_matrix.R
library(jsonlite)
library(splines)
set.seed(1)
d <- expand.grid(a = c("p", "q", "r"), b = c("u", "v"), c = c("m", "n"), copy = 1:3)[1:3]
d$x <- round(runif(36, 1, 5), 2)
d$z <- round(rnorm(36), 2)
d$k <- sample(rep(c(2, 10, 30), 12))
d$flag <- sample(rep(c(TRUE, FALSE), 18))
d$body.mass <- round(runif(36, 1, 2), 2)
d$y <- round(rnorm(36), 2)

sides <- c(
  "a * b", "a * b * c", "a:b", "a:b:c", "0 + a:b", "a / b", "a / b / c", "(a + b) / c",
  "a + b %in% a", "(a + b + c)^2", "(a + b + x)^3 - a:b:x", "x * z + z:x", "b:a + a + b",
  "x:a", "x + x:a", "a + x:a", "0 + a + b", "-1 + x + a * b", "0 + x * a", "0 + x + x:a",
  "a * b - 1", "a + a:b:c", "x:a + a:b", "x + x:a:b", "a * (x + z)", "(a + b):(x + z)",
  "a * b - b", "a - 1 + 1", "flag * x", "factor(k) + x", "as.factor(k):x", "I(x > 3) + z",
  "poly(x, 4)", "poly(x, 3, raw = TRUE)", "a * poly(log(x), degree = 2)", "poly(x, 2):poly(z, 2)",
  "scale(x) + scale(z, scale = FALSE) + scale(body.mass, center = FALSE)",
  "I(-x^2) + I(2^z^2) + I(x^-1)", "I((x + z) * 2) + I(x + z * 2)", "I(1e-3 * x - z - k)",
  "log(x, 2) + log1p(k) + sqrt(body.mass) + exp(z)", "sin(2 * pi * x / 5) + atan(z) + abs(z)",
  "I(k %% 3) + I(x %/% 2) + round(z, 1) + pmax(z, 0)", "I(x - mean(x)):I(z / sd(z))",
  "ifelse(a == 'q' & !flag, x, z)", "I(a %in% c('p', 'r') | x > 4) + I(k %in% c(2, 30))",
  "relevel(a, ref = 'q') * b", "factor(k, levels = c(30, 2, 10), labels = c('hi', 'lo', 'mid'))",
  "cut(x, c(0, 2, 3.5, Inf))", "as.numeric(a) + as.numeric(flag) + I(flag * x)", ". - c - k",
  "ns(x, 3)", "b * ns(log(x), df = 2)", "0 + ns(x, 4, intercept = TRUE)", "ns(x, 1) + bs(z)",
  "ns(x, df = 3, Boundary.knots = c(2, 4))", "ns(x, knots = c(2, 3.5))", "bs(x, df = 5)",
  "bs(x, knots = 3, degree = 1) + bs(z, 4, degree = 2)",
  "cut(x, 3) + cut(z, breaks = 4, right = FALSE)", "x * (x > 3) + (a == 'q' & z < 0)",
  "as.integer(3 * z) + as.integer(a) + as.integer(x > 3)"
)
cases <- lapply(sides, function(side) {
  X <- model.matrix(as.formula(paste("y ~", side)), d)
  decomposition <- qr(X)
  X <- X[, sort(decomposition$pivot[seq_len(decomposition$rank)]), drop = FALSE]
  list(side = side, names = I(colnames(X)), columns = unname(t(X)))
})
write_json(list(version = R.version.string, data = as.list(d), cases = cases),
           "model_matrix.json", digits = I(12), auto_unbox = TRUE)
