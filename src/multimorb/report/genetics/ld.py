"""The report of `genetics ld` and `genetics proxies`."""

from multimorb.genetics import LdResult
from multimorb.report.genetics.clump import HAPLOTYPE_LD_METHODS
from multimorb.report.page import ReportPage, ReportTable
from multimorb.report.registry import register_page


@register_page
def build_ld_page(result: LdResult) -> ReportPage:
    """Return the page that lists the pairs of variants and their LD."""
    return ReportPage(
        title=result.format_summary_line(),
        summary=["r is the correlation of the two listed alleles across haplotypes."],
        tables=[
            ReportTable(result.name, "LD of each pair of variants.", result.pairs),
            ReportTable("dropped", "Excluded variants.", result.dropped),
        ],
        figures=[],
        methods=HAPLOTYPE_LD_METHODS,
    )
