"""The `mr coloc` command."""

from typing import Any

import multimorb as mm
from multimorb.cli.options import (
    DEFAULT_READER_OPTIONS,
    ClumpingOptions,
    ClustersFile,
    ReaderOptions,
    StringList,
    parse_file_arguments,
    parse_per_trait,
    set_sample_sizes,
)
from multimorb.cli.runner import RunOptions

_DEFAULT_CLUMPING_OPTIONS = ClumpingOptions()


def coloc(
    *,
    exposure: str,
    outcome: StringList = None,
    eqtl: StringList = None,
    region: StringList = None,
    clusters: ClustersFile = None,
    window: float = 200,
    sd: StringList = None,
    binary: StringList = None,
    n: StringList = None,
    cases: StringList = None,
    controls: StringList = None,
    p1: float = 1e-4,
    p2: float = 1e-4,
    p12: float = 1e-5,
    threshold: float = 0.8,
    clumping: ClumpingOptions = _DEFAULT_CLUMPING_OPTIONS,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: RunOptions,
) -> None:
    """Test for colocalisation of an exposure with other traits or with eQTLs.

    Parameters
    ----------
    exposure
        GWAS file of the exposure, as FILE or TRAIT=FILE. It may be regional or genome-wide.
    outcome
        GWAS files of the other traits, each as FILE or TRAIT=FILE.
    eqtl
        eQTL file of each tissue, as TISSUE=FILE, with all variant-gene pairs, significant or not.
    region
        Regions to test, such as 4:15500000-15900000. The default is a window around each lead
        variant of the exposure.
    clusters
        Output directory or assignments table of a clustering. Its variants define the loci, and
        each cluster is tested for enrichment of colocalised loci.
    window
        Half-width of the locus around a clustered or lead variant, in kb.
    sd
        Standard deviation of a continuous trait: one number for all traits, or TRAIT=NUMBER. By
        default it is estimated from the data.
    binary
        Traits whose effects are log odds ratios. Without a name, all traits of --outcome.
    n
        Sample sizes: one for all files except the exposure's, one per such file, or TRAIT=NUMBER.
    cases
        Numbers of cases: one for all files except the exposure's, one per such file, or
        TRAIT=NUMBER.
    controls
        Numbers of controls: one for all files except the exposure's, one per such file, or
        TRAIT=NUMBER.
    p1
        Prior probability that a variant is causal for the exposure only.
    p2
        Prior probability that a variant is causal for the other trait only.
    p12
        Prior probability that a variant is causal for both traits.
    threshold
        Minimum posterior probability of a shared causal variant (PP.H4) to call colocalisation.
    """
    outcome_files = outcome or []
    file_arguments = [exposure, *outcome_files, *(eqtl or ())]
    outcome_slice = slice(1, 1 + len(outcome_files))
    with run.start_run(file_arguments, clusters, clumping):
        entries = parse_file_arguments(file_arguments)
        set_sample_sizes(entries, range(1, len(entries)), n=n, cases=cases, controls=controls)
        traits = reader_options.open_sumstats_files(entries)
        names = [name for _, name, _ in entries]
        sd_by_trait: Any = parse_per_trait("--sd", sd)
        if isinstance(sd_by_trait, list) and len(sd_by_trait) == 1:
            sd_by_trait = dict.fromkeys(names, sd_by_trait[0])
        if binary == []:
            binary = names[outcome_slice]
        result = mm.mr.coloc(
            traits[0],
            traits[outcome_slice],
            eqtl=traits[outcome_slice.stop :],
            region=region or (),
            clusters=mm.read_clusters(clusters) if clusters else None,
            window=window,
            sd=sd_by_trait,
            binary=binary or (),
            p1=p1,
            p2=p2,
            p12=p12,
            threshold=threshold,
            **run.parallel_options,
            **clumping.to_keywords(),
        )
        run.save_result(result)
