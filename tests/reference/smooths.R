# Reference values for the smooth bases, from mgcv's smoothCon on simulated data.
# Run from the repository's root: Rscript tests/reference/smooths.R
#
# Coefficients depend on the parameterisation, so each case records a penalised fit that does not:
# every penalty is weighted so that, alone, it would remove half its rank in degrees of freedom.
suppressMessages({library(mgcv); library(jsonlite)})
set.seed(1)
n <- 260
simulate <- function(n, reach) data.frame(
  x = round(3 + 4 * runif(n, -reach, 1 + reach), 4), z = round(5 * rbeta(n, 2, 3), 4),
  w = round(runif(n, 0, 4), 3), day = sample(c(0, 2, 5, 7, 10), n, TRUE),
  month = sample(12, n, TRUE), g = factor(sample(letters[1:3], n, TRUE)),
  h = factor(sample(c("u", "v"), n, TRUE)), area = factor(sample(LETTERS[1:7], n, TRUE)))
data <- simulate(n, 0)
data$y <- round(with(data, sin(2 * x) * z + cos(month / 2) + sqrt(day) + as.integer(area) / 3 +
                       as.integer(g) * x / 4 + rnorm(n)), 3)
new <- simulate(12, 0.3)
for (name in c("g", "h", "area")) new[[name]] <- factor(new[[name]], levels(data[[name]]))

nb <- paste0('xt=list(nb=list(A=c("B","C"), B=c("A","C","D"), C=c("A","B"), D=c("B","E"), ',
             'E=c("D","F","G"), F=c("E"), G=c("E")))')
year <- list(month = c(0.5, 12.5))
case <- function(term, knots = NULL) list(term = term, knots = knots)
cases <- list(
  case("s(x)"), case("s(x, k=30)"), case("s(day, k=5)"), case("s(month, k=7)"), case("s(x, m=1)"),
  case("s(x, m=3)"), case("s(x, m=c(2,0))"), case("s(x, k=6)", list(x = seq(3.2, 6.5, 0.3))),
  case("s(x, z)"), case("s(x, z, m=3, k=25)"), case("s(x, z, w, k=40)"),
  case("s(x, z, m=c(2,0), k=15)"), case("s(x, by=w)"),
  case('s(x, bs="ts")'), case('s(day, bs="ts", k=5)'), case('s(x, z, bs="ts")'),
  case('s(x, bs="cs")'), case('s(z, bs="cs", k=6)'), case('s(x, bs="cr")'), case('s(month, bs="cr", k=6)'),
  case('s(x, bs="cr", k=4)', list(x = c(3.5, 4, 5.5, 6.5))),
  case('s(month, bs="cc")', year), case('s(x, bs="cc", k=6)', list(x = c(2.5, 7.5))),
  case('s(x, bs="cc", k=5)', list(x = c(3, 4, 4.5, 6, 7))),
  case('s(x, bs="ps")'), case('s(x, bs="ps", m=c(1,3), k=14)'), case('s(x, bs="ps", m=1)'),
  case('s(x, bs="ps", m=c(2,0))'), case('s(x, bs="ps")', list(x = c(2.9, 7.2))),
  case('s(x, bs="ps", k=6)', list(x = c(0, 1, 2, 3, 4, 6, 7, 8, 9, 11))),
  case('s(month, bs="cp")', year), case('s(x, bs="cp", m=c(1,1), k=7)', list(x = c(3, 7))),
  case('s(x, bs="cp", k=5)', list(x = c(3, 3.5, 4.5, 5, 6, 7))),
  case('s(x, bs="bs")'), case('s(x, bs="bs", m=c(3,2,1,0))'), case('s(x, bs="bs", m=2)'),
  case('s(x, bs="bs", m=c(5,3), k=12)'), case('s(x, bs="bs")', list(x = c(1, 9))),
  case('s(x, bs="bs", m=c(3,1))', list(x = c(1, 3, 7, 9))),
  case('s(x, bs="gp")'), case('s(x, bs="gp", m=c(1,2))'), case('s(x, bs="gp", m=c(2,1,1.5))'),
  case('s(x, bs="gp", m=c(-4,1))'), case('s(x, bs="gp", m=c(5,0.5))'), case('s(x, z, bs="gp")'),
  case(sprintf('s(area, bs="mrf", %s)', nb)), case(sprintf('s(area, bs="mrf", k=4, %s)', nb)),
  case('s(x, bs="ad")'), case('s(x, bs="ad", k=20, m=2)'), case('s(x, bs="ad", k=20, m=3)'),
  case('s(x, bs="ad", k=20, m=4)'), case('s(x, z, bs="ad", k=7)'),
  case('s(x, w, bs="ad", k=7, m=4)'), case('s(x, z, bs="ad", k=7, m=1)'),
  case("te(x, z)"), case('te(x, z, bs="tp", k=c(4,6))'), case('te(x, z, bs="ps")'),
  case('te(x, z, bs="bs")'), case('te(x, z, bs="gp")'), case('te(x, z, bs="ts")'),
  case('te(x, month, bs=c("cr","cc"))', year), case('te(x, month, bs=c("tp","cp"))', year),
  case("te(x, z, w, k=3)"), case('te(x, z, w, d=c(2,1), bs=c("tp","cr"), k=c(10,4))'),
  case('te(x, z, bs="tp", m=c(1,2))'), case('te(x, z, bs="tp", np=FALSE)'),
  case("te(x, z, fx=c(TRUE,FALSE))"), case("te(x, z, by=w)"),
  case("ti(x)"), case("ti(x, z)"), case('ti(x, z, bs="tp")'), case('ti(x, z, bs="ps", k=6)'),
  case("ti(x, z, mc=c(TRUE,FALSE))"), case('te(x, g, bs=c("cr","re"))'),
  case('ti(x, g, bs=c("cr","re"))'),
  case('s(g, x, bs="sz")'), case('s(x, g, bs="sz", id=1, k=6)'),
  case('s(g, h, x, bs="sz", k=5, xt=list(bs="cr"))'))

edf <- function(G, S) sum(diag(solve(G + S, G)))
reference <- function(case) {
  smooth <- smoothCon(eval(str2lang(case$term)), data, case$knots, absorb.cons = TRUE)[[1]]
  G <- crossprod(smooth$X)
  ranks <- sapply(smooth$S, function(S) {
    values <- eigen(S, TRUE, TRUE)$values
    sum(values > 1e-13 * values[1])
  })
  total <- 0
  for (j in seq_along(smooth$S)) {
    excess <- function(rho) edf(G, exp(rho) * smooth$S[[j]]) - ncol(G) + ranks[j] / 2
    total <- total + exp(uniroot(excess, c(-14, 14), tol = 1e-11)$root) * smooth$S[[j]]
  }
  beta <- solve(G + total, crossprod(smooth$X, data$y))
  list(term = case$term, knots = case$knots, width = ncol(G), ranks = I(ranks),
       edf = edf(G, total), predicted = drop(PredictMat(smooth, new) %*% beta))
}
# With symmetric knots, such as months, rounding decides mgcv's columns, so none are recorded.
columns <- function(term) {
  smooth <- smoothCon(eval(str2lang(term)), data, absorb.cons = TRUE)[[1]]
  list(term = term, rows = smooth$X[1:3, ])
}
write_json(
  list(mgcv = as.character(packageVersion("mgcv")), data = data, new = new,
       fits = lapply(cases, reference),
       columns = lapply(c("s(x)", "s(day, k=5)", "s(w, k=7)", "s(x, m=3)", "s(x, z, k=12)",
                          's(x, bs="cr")', 's(x, bs="ps")', "te(x, z, k=3)"), columns)),
  "tests/reference/smooths.json", dataframe = "columns", digits = I(9), auto_unbox = TRUE,
  null = "null")
