"""Measure the accuracy and calibration of the methods on simulations, and print Markdown tables."""

import argparse
import warnings

import multimorb as mm
from benchmarks.accuracy import (
    ahc_bias,
    clusters,
    estimate_bias,
    followup_bias,
    late_entry,
    latent,
    latent_peers,
    ld_subset,
    mr,
    mvmr_bias,
    overlap,
    prediction,
    profile,
    pwc_bias,
    registry,
    sites,
    trajectories,
)

STUDIES = {
    "selection": estimate_bias.report_selection_bias,
    "ld": estimate_bias.report_correlated_instruments,
    "ld_subset": ld_subset.report_ld_subset,
    "overlap": overlap.report_overlap_estimates,
    "overlap_tables": overlap.report_overlap_from_tables,
    "proxies": overlap.report_proxy_bias,
    "ahc_bias": ahc_bias.report_ahc_bias,
    "ahc": mr.report_ahc_accuracy,
    "designs": mr.report_paper_designs,
    "stability": mr.report_stability,
    "pwc_overlap": pwc_bias.report_pwc_heterogeneity,
    "heterogeneity": pwc_bias.report_pwc_near_copies,
    "pwc_recovery": pwc_bias.report_pwc_recovery,
    "discreteness": pwc_bias.report_pwc_discreteness,
    "mvmr": mvmr_bias.report_mvmr_bias,
    "biobank": mvmr_bias.report_biobank_search,
    "confounders": mr.report_confounder_search,
    "followup": followup_bias.report_followup_calibration,
    "candidates": followup_bias.report_candidate_tests,
    "differences": followup_bias.report_difference_test,
    "entry": late_entry.report_late_entry_inference,
    "inferred_risks": late_entry.report_risks_after_inferred_entry,
    "washout": registry.report_washout_estimates,
    "incidence": registry.report_registry_risks,
    "late_relevance": registry.report_registry_relevance,
    "classes": latent.report_latent_classes,
    "continuum": latent.report_latent_continuum,
    "transfer": latent.report_latent_transfer,
    "real_classes": latent.report_latent_real_cohorts,
    "stepmix": latent_peers.report_stepmix,
    "class_description": clusters.report_class_description,
    "latent_sites": sites.report_latent_sites,
    "absolute_risks": prediction.report_absolute_risks,
    "prediction": prediction.report_held_out_prediction,
    "null_gains": prediction.report_null_gains,
    "profile": profile.report_profile_calibration,
    "overfitting": profile.report_profile_overfitting,
    "class_curves": profile.report_class_curves,
    "class_risks": sites.report_class_risk_factors,
    "agreement": trajectories.report_seed_agreement,
    "noise": trajectories.report_null_relevance,
    "sites": trajectories.report_federated_agreement,
    "hazards": trajectories.report_hazard_calibration,
    "risks": trajectories.report_risk_factor_calibration,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(STUDIES)}")
    names = parser.parse_args().studies or list(STUDIES)
    if unknown := set(names) - set(STUDIES):
        parser.error(f"no study is called {min(unknown)}; choose from {', '.join(STUDIES)}")
    warnings.simplefilter("ignore", mm.DataWarning)
    for name in names:
        STUDIES[name]()


if __name__ == "__main__":
    main()
