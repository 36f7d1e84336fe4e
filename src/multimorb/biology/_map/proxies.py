"""Preparation of variants for mapping: positions from the panel, and expansion to LD proxies."""

import polars as pl

from multimorb.base.errors import InputError
from multimorb.data.genotypes import Genotypes
from multimorb.data.variant_sets import SIGNAL_SCHEMA, Signals
from multimorb.data.variants import VARIANT_SCHEMA, VariantQuery
from multimorb.genetics._ld.haplotypes import find_ld_proxies, find_panel_variants
from multimorb.genetics.lead_variants import PANEL_LABEL, get_panel_columns
from multimorb.genetics.variant_matching import TableInfo, format_no_match_error, match_variants

PROXY_WINDOW_KB = 1000


def expand_signals(signals: Signals, panel: Genotypes | None, r2: float) -> pl.DataFrame:
    """Return the variants of `signals`, followed by their proxies at `r2` or above in `panel`.

    The columns are those of `SIGNAL_SCHEMA`, and the `reason` for excluding a variant, if any.
    No proxies are added without a panel, or if `signals` already includes them.
    """
    table = signals.table
    junk_reason = pl.when(pl.col("cluster") == "junk").then(pl.lit("the variant is junk"))
    has_position = pl.col("chrom").is_not_null() & pl.col("pos").is_not_null()
    if panel is None or signals.is_widened:
        if not table.select(has_position.any()).item():
            raise InputError(
                f"{signals.source_name} has no positions. Pass an LD reference panel as `ld` to "
                "look them up.",
                parameter="ld",
            )
        reason = junk_reason.when(~has_position).then(pl.lit("the variant has no position"))
        return table.with_columns(reason=reason)

    matches = _match_to_panel(signals, panel)
    is_present = matches["present"]
    absent_reason = pl.lit(f"the variant is absent from {PANEL_LABEL}")
    absent = table.filter(~is_present).with_columns(
        reason=junk_reason.when(~has_position).then(absent_reason)
    )
    panel_leads = get_panel_columns(matches.filter(is_present))
    leads = table.filter(is_present).with_columns(panel_leads.select(*VARIANT_SCHEMA))

    proxies = find_ld_proxies(panel, panel_leads, r2, PROXY_WINDOW_KB, phased=False)
    proxies = proxies.with_columns(
        leads[proxies["row"]].select("cluster", "lead"), r2=pl.col("r") ** 2
    )
    proxies = proxies.select(*SIGNAL_SCHEMA, reason=junk_reason).filter(pl.col("reason").is_null())
    return pl.concat([absent, leads.with_columns(reason=junk_reason), proxies])


def _match_to_panel(signals: Signals, panel: Genotypes) -> pl.DataFrame:
    """Return the table of `match_variants` for the rows of `signals` against `panel`."""
    query = signals.table.select(*VARIANT_SCHEMA, eaf=pl.lit(None, pl.Float64))
    candidates = find_panel_variants(panel, VariantQuery.from_tables(query))
    candidates = candidates.with_columns(problem=pl.lit(None, pl.String), z=1.0)
    table_infos = (TableInfo(signals.source_name, signals.build), TableInfo(PANEL_LABEL, None))
    matches = match_variants(query, candidates, table_infos, "same-strand")
    if matches.positions_agree is False:
        raise InputError(
            f"The genome builds are mixed: the positions in {signals.source_name} differ from "
            f"those in {panel.name}. Supply rsIDs without positions, or files on one build."
        )
    if not matches.table["present"].any():
        raise InputError(f"{panel.name}: {format_no_match_error(query, matches, table_infos)}")
    return matches.table
