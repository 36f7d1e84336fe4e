"""Peer programs, at their fastest settings. Each installs from PyPI, Debian or conda-forge."""

import math
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from benchmarks.timing import measure_fastest, measure_process
from multimorb.base.parallel import get_thread_count

#: Seconds added to the timeout for a script's setup, so that a killed call had the full timeout.
_SETUP_SECONDS = 3


class PeerTimes(NamedTuple):
    """Seconds for the entire `process` from its files, and for the `call` alone."""

    process: float
    call: float


@dataclass(frozen=True)
class Program:
    """A command-line program. It has no library call, so its process time stands for both."""

    name: str
    command: str

    def measure_times(self, search_path, directory, timeout):
        """Return the times, or None if the program is not installed."""
        program, *arguments = self.command.split()
        path = shutil.which(program, path=os.pathsep.join(map(str, search_path)))
        if not path:
            return None
        command_line = [path, *arguments, "--out", "peer"]
        seconds = measure_fastest(
            partial(measure_process, command_line, directory, timeout)
        ).seconds
        return PeerTimes(seconds, seconds)


class Language(NamedTuple):
    """An interpreter, code that tests for a package, and a script that logs each call's times."""

    program: str
    flag: str
    package_test: str
    script: str


PYTHON = Language(
    "python",
    "-c",
    "import importlib.util; assert importlib.util.find_spec('{}')",
    """
import time
cores = {cores}
{setup}
elapsed = 0
for _ in range(20):
    start = time.time()
    {call}
    end = time.time()
    print(start, end, file=open("clock.txt", "a"), flush=True)
    elapsed += end - start
    if elapsed > 1.5:
        break
""",
)
R = Language(
    "Rscript",
    "-e",
    "stopifnot(nzchar(system.file(package = '{}')))",
    """
cores <- {cores}
{setup}
now <- function() as.numeric(Sys.time()); elapsed <- 0
for (run in 1:20) {{
  start <- now(); {call}; end <- now()
  write(sprintf("%.6f %.6f", start, end), "clock.txt", append = TRUE)
  elapsed <- elapsed + end - start
  if (elapsed > 1.5) break
}}
""",
)


@dataclass(frozen=True)
class Script:
    """Code that requires `package`. `setup` imports and reads, and `call` is timed."""

    name: str
    language: Language
    package: str
    setup: str
    call: str

    def measure_times(self, search_path, directory, timeout):
        """Return the times, or None if not installed. The process ends with its first call."""
        interpreter = _find_interpreter(self.language, self.package, search_path)
        if not interpreter:
            return None
        code = self.language.script.format(
            cores=get_thread_count(None), setup=self.setup, call=self.call
        )
        clock_path = directory / "clock.txt"
        clock_path.write_text("")
        launch_time = time.time()
        measure_process(
            [interpreter, self.language.flag, code], directory, timeout + _SETUP_SECONDS
        )
        calls = [tuple(map(float, line.split())) for line in clock_path.read_text().splitlines()]
        if not calls:
            return PeerTimes(math.inf, math.inf)
        _, first_end = calls[0]
        return PeerTimes(first_end - launch_time, min(end - start for start, end in calls))


Peer = Program | Script


@cache
def _find_interpreter(language, package, search_path):
    """Return the first interpreter in `search_path` that has `package`, or None."""
    for directory in search_path:
        if interpreter := shutil.which(language.program, path=directory):
            arguments = [interpreter, language.flag, language.package_test.format(package)]
            if subprocess.run(arguments, capture_output=True).returncode == 0:
                return interpreter
    return None


def make_plink1_peers(options):
    return [Program("PLINK 1.9", f"plink1.9 --bfile panel {options}")]


def make_plink2_peers(options):
    return [Program("PLINK 2", f"plink2 {options}")]


def make_clump_peers(r2, kb):
    columns = "--clump-snp-field rsid --clump-field p_value --clump-p1 5e-8 --clump-p2 5e-8"
    return make_plink1_peers(f"--clump x.tsv {columns} --clump-r2 {r2} --clump-kb {kb}")


def make_glm_peers(genotypes, pheno):
    tables = f"--no-psam-pheno --pheno {pheno} --covar covar.tsv"
    return make_plink2_peers(f"{genotypes} {tables} --glm hide-covar omit-ref cols=+a1freq")


def make_ldsc_peers(options):
    return [Program("LDSC", f"ldsc.py {options}")]


def make_duckdb_peers(query):
    setup = "import duckdb; names = open('names.txt').read().split()"
    call = f"duckdb.execute({query!r}, {'[names]' if '?' in query else '[]'}).fetchall()"
    return [Script("DuckDB", PYTHON, "duckdb", setup, call)]


def make_stepmix_peers(k):
    """Return one start of StepMix, on indicators of ever having had each disease."""
    setup = (
        "import pandas; from stepmix.stepmix import StepMix; "
        r"x = pandas.read_csv('cohort.csv').filter(regex=r'^[A-Z]\d').notna().to_numpy(float)"
    )
    call = f"StepMix({k}, measurement='binary', progress_bar=0).fit(x).predict_proba(x)"
    return [Script("StepMix, one start", PYTHON, "stepmix", setup, call)]


def _make_kmeans_peers(name, read_points, k_values, starts):
    """Return scikit-learn on one thread, and on all."""
    imports = "import numpy, pandas, threadpoolctl; from sklearn.cluster import KMeans"
    setup = f"{imports}; x = {read_points}"
    call = f"[KMeans(k, n_init={starts}).fit(x) for k in {k_values}]"
    return [
        Script(name, PYTHON, "sklearn", f"{setup}; threadpoolctl.threadpool_limits({limit})", call)
        for limit in (1, "cores")
    ]


KMEANS = _make_kmeans_peers("scikit-learn", "numpy.load('points.npy')", [7], 10)
PWC = _make_kmeans_peers(
    "scikit-learn, k-means only",
    "pandas.read_table('effects.tsv').filter(like='beta_').to_numpy()",
    range(2, 51),
    50,
)[:1]  # At this size a second thread slows it.
PYARROW = Script(
    "pandas with pyarrow",
    PYTHON,
    "pyarrow",
    "import pandas; names = open('names.txt').read().split()",
    "t = pandas.read_table('x.tsv.gz', engine='pyarrow'); t[t.rsid.isin(names)]",
)

_GENAL = """
import pandas; from genal import MR, MRpresso
names = {'beta_x': 'BETA_e', 'se_x': 'SE_e', 'beta_y1': 'BETA_o', 'se_y1': 'SE_o'}
frame = pandas.read_table('effects.tsv').rename(columns=names)
data = [frame[name] for name in names.values()]
"""
ESTIMATORS = Script(
    "genal",
    PYTHON,
    "genal",
    _GENAL,
    "MR.mr_ivw(*data), MR.mr_egger_regression(*data), MR.mr_weighted_median(*data, 1000), "
    "[f(*data, 1, 1000, cores) for f in (MR.mr_simple_mode, MR.mr_weighted_mode)]",
)
PRESSO = Script(
    "genal", PYTHON, "genal", _GENAL, "MRpresso.mr_presso(frame, n_iterations=1000, cpus=cores)"
)
MVMR = Script(
    "MendelianRandomization, without F",
    R,
    "MendelianRandomization",
    """library(MendelianRandomization); d <- read.delim("effects.tsv")
    b <- as.matrix(d[grep("^beta", names(d))]); s <- as.matrix(d[grep("^se", names(d))])""",
    "mr_mvivw(mr_mvinput(b[, -4], s[, -4], b[, 4], s[, 4]))",
)
MCLUST = Script(
    "mclust",
    R,
    "mclust",
    'library(mclust); d <- read.delim("effects.tsv"); x <- cbind(d$beta_y1, d$beta_y2) / d$beta_x',
    'Mclust(x, modelNames = c("EII", "VII", "EEI", "VVI", "EEE", "VVV"), verbose = FALSE)',
)
COLOC = Script(
    "coloc with data.table",
    R,
    "coloc",
    """library(data.table); library(coloc); setDTthreads(cores)
    side <- function(id, b, s) list(snp = id, beta = b, varbeta = s^2, type = "quant", sdY = 1)""",
    """g <- fread("gwas.tsv"); e <- fread("eqtl.tsv", key = "rsid")
    leads <- g[rsid %in% fread("clusters.tsv")$snp]
    near <- g[leads[, .(chrom, lead = rsid, low = pos - 2e5, high = pos + 2e5)],
              on = .(chrom, pos >= low, pos <= high)]
    e[near, on = "rsid", nomatch = NULL, allow.cartesian = TRUE][, as.list(
      coloc.abf(side(rsid, i.beta, i.se), side(rsid, beta, se))$summary), by = .(lead, gene)]""",
)
COXPH = Script(
    "survival",
    R,
    "survival",
    """library(survival); d <- read.delim("cases.tsv")
    d <- rbind(cbind(d, member = 1, w = d$p), cbind(d, member = 0, w = 1 - d$p))""",
    """coxph(Surv(time, event) ~ member + z0 + z1 + z2, d, weights = w, robust = FALSE, y = FALSE,
          control = coxph.control(timefix = FALSE))""",
)
PYAGRUM = Script(
    "pyAgrum",
    PYTHON,
    "pyagrum",
    """
import numpy, pandas, pyagrum
learner = pyagrum.BNLearner(pandas.DataFrame(numpy.load('states.npy')).add_prefix('v'))
learner.useScoreBDeu(), learner.useNoPrior(), learner.setNumberOfThreads(1)
families = [[f'v{v}' for v in family] for family in numpy.load('families.npy')]
""",
    "[learner.score(child, parents) for child, *parents in families]",
)
GSEAPY = Script(
    "gseapy",
    PYTHON,
    "gseapy",
    "import gseapy, pandas; ranks = pandas.read_table('ranks.tsv', index_col=0)['stat']",
    "gseapy.prerank(ranks, 'sets.gmt', method='multilevel', threads=cores, outdir=None)",
)
ENRICH = Script(
    "gseapy",
    PYTHON,
    "gseapy",
    """
import gseapy, pandas
hits = [*pandas.read_table('hits.tsv')['gene']]
background = [*pandas.read_table('ranks.tsv')['gene']]
sets = gseapy.read_gmt('sets.gmt')
""",
    "gseapy.enrich(hits, sets, background=background, outdir=None)",
)
NETWORKX = Script(
    "networkx, one walk only",
    PYTHON,
    "networkx",
    """
import networkx, pandas
graph = networkx.from_pandas_edgelist(pandas.read_table('links.tsv'), 'protein1', 'protein2')
seeds = dict.fromkeys(pandas.read_table('seeds.tsv')['gene'], 1)
""",
    "networkx.pagerank(graph, 0.5, seeds, weight=None)",
)
