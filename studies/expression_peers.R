# The R peers of expression.py: Rscript expression_peers.R limma|ruv FOLDER
#
# Each subfolder is a run, laid out by expression_peers.py. A method writes a table with a row for
# each gene, or nothing if it stops with an error.

arguments <- commandArgs(trailingOnly = TRUE)

answer <- function(run, method, fit) {
  tryCatch(
    write.csv(fit, file.path(run$folder, paste0(method, ".csv")), row.names = FALSE),
    error = function(e) message(method, ": ", conditionMessage(e))
  )
}

with_limma <- function(run) {
  y <- run$y
  kept <- rep(TRUE, nrow(y))
  design <- model.matrix(~t, run$samples)
  if (run$counts) {
    kept <- edgeR::filterByExpr(y, design)
    y <- edgeR::calcNormFactors(edgeR::DGEList(y[kept, ]))
  }
  # The treatment comes last, so that it has no estimate if the covariates determine it.
  given <- function(covariates) {
    full <- cbind(1, covariates, t = run$samples$t)
    fit <- limma::eBayes(limma::lmFit(if (run$counts) limma::voom(y, full) else y, full))
    top <- limma::topTable(fit, "t", number = Inf, sort.by = "none", confint = TRUE)
    table <- data.frame(estimate = top$logFC, low = top$CI.L, high = top$CI.R, q = top$adj.P.Val)
    table[match(seq_along(kept), which(kept)), ]
  }
  surrogates <- function() {
    null <- design[, 1, drop = FALSE]
    found <- if (run$counts) {
      sva::svaseq(edgeR::cpm(y) * mean(y$samples$lib.size) / 1e6, design, null)
    } else {
      sva::sva(y, design, null)
    }
    if (found$n.sv > 0) found$sv
  }
  answer(run, "limma", given(NULL))
  answer(run, "sva", given(surrogates()))
  if (!is.null(batch <- run$samples$batch)) {
    answer(run, "true batches", given(1 * outer(batch, unique(batch)[-1], "==")))
  }
}

with_ruv <- function(run) {
  y <- run$y
  if (run$counts) {
    # Median-of-ratios size factors, on the genes with no zero.
    logs <- log(y[rowSums(y == 0) == 0, ])
    size <- exp(apply(logs - rowMeans(logs), 2, median))
    y <- log2(sweep(y + 0.5, 2, size, "/"))
  }
  y <- t(y)
  x <- as.matrix(run$samples$t)
  nulls <- seq_len(ncol(y)) <= run$nulls
  # RUVrinv would make the same call for itself.
  delayedAssign("k", ruv::getK(y, x, nulls)$k)
  # Moderated variances are ruv_summary's default; "rsvar" rescales them by the nulls' estimates.
  both <- function(method, fit) {
    delayedAssign("adjusted", ruv::variance_adjust(fit, pooled = FALSE, evar = FALSE))
    table <- function(kind) {
      estimate <- c(adjusted$betahat)
      half <- qt(0.975, adjusted$df.ebayes) * sqrt(c(adjusted[[paste0("varbetahat.", kind)]]))
      q <- c(adjusted[[paste0("p.", kind, ".BH")]])
      data.frame(estimate, low = estimate - half, high = estimate + half, q)
    }
    answer(run, method, table("ebayes"))
    answer(run, paste(method, "rsvar"), table("rsvar.ebayes"))
  }
  both("RUV-4", ruv::RUV4(y, x, nulls, k))
  both("RUVrinv", ruv::RUVrinv(y, x, nulls, k = k))
}

for (folder in list.dirs(arguments[2], recursive = FALSE)) {
  run <- as.list(read.csv(file.path(folder, "run.txt")))
  run$folder <- folder
  run$samples <- read.csv(file.path(folder, "samples.txt"))
  values <- readBin(file.path(folder, "values.bin"), "double", run$genes * nrow(run$samples))
  run$y <- matrix(values, run$genes)
  set.seed(1)
  switch(arguments[1], limma = with_limma, ruv = with_ruv)(run)
}
