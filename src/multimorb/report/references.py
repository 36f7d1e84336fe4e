"""The bibliography of the methods paragraphs, keyed by in-text citation."""

REFERENCES = {
    "Bowden et al. 2015": (
        "Bowden J, Davey Smith G, Burgess S (2015). Mendelian randomization with invalid "
        "instruments: effect estimation and bias detection through Egger regression. "
        "International Journal of Epidemiology 44, 512–525. doi:10.1093/ije/dyv080"
    ),
    "Bowden et al. 2016": (
        "Bowden J, Davey Smith G, Haycock PC, Burgess S (2016). Consistent estimation in Mendelian "
        "randomization with some invalid instruments using a weighted median estimator. "
        "Genetic Epidemiology 40, 304–314. doi:10.1002/gepi.21965"
    ),
    "Barnard and Rubin 1999": (
        "Barnard J, Rubin DB (1999). Small-sample degrees of freedom with multiple imputation. "
        "Biometrika 86, 948–955."
    ),
    "Benjamini and Hochberg 1995": (
        "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical and "
        "powerful approach to multiple testing. Journal of the Royal Statistical Society B 57, "
        "289–300."
    ),
    "Bulik-Sullivan et al. 2015a": (
        "Bulik-Sullivan BK, Loh P-R, Finucane HK, et al. (2015a). LD Score regression "
        "distinguishes confounding from polygenicity in genome-wide association studies. Nature "
        "Genetics 47, 291–295. doi:10.1038/ng.3211"
    ),
    "Bulik-Sullivan et al. 2015b": (
        "Bulik-Sullivan B, Finucane HK, Anttila V, et al. (2015b). An atlas of genetic "
        "correlations across human diseases and traits. Nature Genetics 47, 1236–1241. "
        "doi:10.1038/ng.3406"
    ),
    "Firth 1993": (
        "Firth D (1993). Bias reduction of maximum likelihood estimates. Biometrika 80, 27–38."
    ),
    "Foley et al. 2021": (
        "Foley CN, Mason AM, Kirk PDW, Burgess S (2021). MR-Clust: clustering of genetic variants "
        "in Mendelian randomization with similar causal estimates. Bioinformatics 37, 531–541."
    ),
    "Ge et al. 2019": (
        "Ge T, Chen C-Y, Ni Y, Feng Y-CA, Smoller JW (2019). Polygenic prediction via Bayesian "
        "regression and continuous shrinkage priors. Nature Communications 10, 1776. "
        "doi:10.1038/s41467-019-09718-5"
    ),
    "Grant et al. 2022": (
        "Grant AJ, Gill D, Kirk PDW, Burgess S (2022). Noise-augmented directional clustering of "
        "genetic association data identifies distinct mechanisms underlying obesity. "
        "PLoS Genetics 18, e1009975."
    ),
    "Hennig 2007": (
        "Hennig C (2007). Cluster-wise assessment of cluster stability. Computational Statistics "
        "and Data Analysis 52, 258–271."
    ),
    "Hubert and Arabie 1985": (
        "Hubert L, Arabie P (1985). Comparing partitions. Journal of Classification 2, 193–218."
    ),
    "Lee et al. 2011": (
        "Lee SH, Wray NR, Goddard ME, Visscher PM (2011). Estimating missing heritability for "
        "disease from genome-wide association studies. American Journal of Human Genetics 88, "
        "294–305."
    ),
    "Little 1988": (
        "Little RJA (1988). Missing-data adjustments in large surveys. Journal of Business and "
        "Economic Statistics 6, 287–296."
    ),
    "Price et al. 2006": (
        "Price AL, Patterson NJ, Plenge RM, et al. (2006). Principal components analysis corrects "
        "for stratification in genome-wide association studies. Nature Genetics 38, 904–909. "
        "doi:10.1038/ng1847"
    ),
    "Scrucca et al. 2016": (
        "Scrucca L, Fop M, Murphy TB, Raftery AE (2016). mclust 5: clustering, classification and "
        "density estimation using Gaussian finite mixture models. The R Journal 8, 289–317."
    ),
    "Burgess et al. 2013": (
        "Burgess S, Butterworth A, Thompson SG (2013). Mendelian randomization analysis with "
        "multiple genetic variants using summarized data. Genetic Epidemiology 37, 658–665. "
        "doi:10.1002/gepi.21758"
    ),
    "Gezsi et al. 2024": (
        "Gezsi A, Van der Auwera S, Mäkinen H, et al. (2024). Unique genetic and risk-factor "
        "profiles in clusters of major depressive disorder-related multimorbidity trajectories. "
        "Nature Communications 15, 7190. doi:10.1038/s41467-024-51467-7"
    ),
    "Heckerman et al. 1995": (
        "Heckerman D, Geiger D, Chickering DM (1995). Learning Bayesian networks: the combination "
        "of knowledge and statistical data. Machine Learning 20, 197–243. doi:10.1007/BF00994016"
    ),
    "Darrous et al. 2023": (
        "Darrous L, Hemani G, Davey Smith G, Kutalik Z (2023). PheWAS-based clustering of "
        "Mendelian Randomisation instruments reveals distinct mechanism-specific causal effects "
        "between obesity and educational attainment. medRxiv. doi:10.1101/2023.04.06.23288264"
    ),
    "Giambartolomei et al. 2014": (
        "Giambartolomei C, Vukcevic D, Schadt EE, et al. (2014). Bayesian test for colocalisation "
        "between pairs of genetic association studies using summary statistics. PLoS Genetics 10, "
        "e1004383. doi:10.1371/journal.pgen.1004383"
    ),
    "Hartwig et al. 2017": (
        "Hartwig FP, Davey Smith G, Bowden J (2017). Robust inference in summary data Mendelian "
        "randomization via the zero modal pleiotropy assumption. International Journal of "
        "Epidemiology 46, 1985–1998. doi:10.1093/ije/dyx102"
    ),
    "Hemani et al. 2017": (
        "Hemani G, Tilling K, Davey Smith G (2017). Orienting the causal relationship between "
        "imprecisely measured traits using GWAS summary data. PLoS Genetics 13, e1007081. "
        "doi:10.1371/journal.pgen.1007081"
    ),
    "Liang et al. 2025": (
        "Liang X, Mounier N, Apfel N, Khalid S, Frayling TM, Bowden J (2025). Using clustering of "
        "genetic variants in Mendelian randomization to interrogate the causal pathways underlying "
        "multimorbidity from a common risk factor. Genetic Epidemiology 49, e22582. "
        "doi:10.1002/gepi.22582"
    ),
    "Louis 1982": (
        "Louis TA (1982). Finding the observed information matrix when using the EM algorithm. "
        "Journal of the Royal Statistical Society B 44, 226–233."
    ),
    "Purcell et al. 2007": (
        "Purcell S, Neale B, Todd-Brown K, et al. (2007). PLINK: a tool set for whole-genome "
        "association and population-based linkage analyses. American Journal of Human Genetics 81, "
        "559–575. doi:10.1086/519795"
    ),
    "Sanderson et al. 2021": (
        "Sanderson E, Spiller W, Bowden J (2021). Testing and correcting for weak and pleiotropic "
        "instruments in two-sample multivariable Mendelian randomization. Statistics in Medicine "
        "40, 5434–5452. doi:10.1002/sim.9133"
    ),
    "Verbanck et al. 2018": (
        "Verbanck M, Chen C-Y, Neale B, Do R (2018). Detection of widespread horizontal pleiotropy "
        "in causal relationships inferred from Mendelian randomization between complex traits and "
        "diseases. Nature Genetics 50, 693–698. doi:10.1038/s41588-018-0099-7"
    ),
    "de Leeuw et al. 2015": (
        "de Leeuw CA, Mooij JM, Heskes T, Posthuma D (2015). MAGMA: generalized gene-set analysis "
        "of GWAS data. PLoS Computational Biology 11, e1004219."
    ),
    "Holm 1979": (
        "Holm S (1979). A simple sequentially rejective multiple test procedure. "
        "Scandinavian Journal of Statistics 6, 65–70."
    ),
    "Korotkevich et al. 2021": (
        "Korotkevich G, Sukhov V, Budin N, Shpak B, Artyomov MN, Sergushichev A (2021). Fast gene "
        "set enrichment analysis. bioRxiv. doi:10.1101/060012"
    ),
    "Liu and Xie 2020": (
        "Liu Y, Xie J (2020). Cauchy combination test: a powerful test with analytic p-value "
        "calculation under arbitrary dependency structures. Journal of the American Statistical "
        "Association 115, 393–402."
    ),
    "Satopää et al. 2011": (
        "Satopää V, Albrecht J, Irwin D, Raghavan B (2011). Finding a “Kneedle” in a haystack: "
        "detecting knee points in system behavior. 31st International Conference on Distributed "
        "Computing Systems Workshops, 166–171."
    ),
    "Subramanian et al. 2005": (
        "Subramanian A, Tamayo P, Mootha VK, et al. (2005). Gene set enrichment analysis: a "
        "knowledge-based approach for interpreting genome-wide expression profiles. PNAS 102, "
        "15545–15550."
    ),
    "Watanabe et al. 2017": (
        "Watanabe K, Taskesen E, van Bochoven A, Posthuma D (2017). Functional mapping and "
        "annotation of genetic associations with FUMA. Nature Communications 8, 1826. "
        "doi:10.1038/s41467-017-01261-5"
    ),
    "Welch 1951": (
        "Welch BL (1951). On the comparison of several mean values: an alternative approach. "
        "Biometrika 38, 330–336."
    ),
    "Wigginton et al. 2005": (
        "Wigginton JE, Cutler DJ, Abecasis GR (2005). A note on exact tests of Hardy-Weinberg "
        "equilibrium. American Journal of Human Genetics 76, 887–893."
    ),
    "Zhao et al. 2020": (
        "Zhao Q, Wang J, Hemani G, Bowden J, Small DS (2020). Statistical inference in two-sample "
        "summary-data Mendelian randomization using robust adjusted profile score. "
        "Annals of Statistics 48, 1742–1769. doi:10.1214/19-AOS1866"
    ),
    "Schwarz 1978": (
        "Schwarz G (1978). Estimating the dimension of a model. Annals of Statistics 6, 461–464."
    ),
    "Stein 1981": (
        "Stein CM (1981). Estimation of the mean of a multivariate normal distribution. Annals of "
        "Statistics 9, 1135–1151."
    ),
    "Burgess et al. 2017": (
        "Burgess S, Zuber V, Valdes-Marquez E, Sun BB, Hopewell JC (2017). Mendelian "
        "randomization with fine-mapped genetic data: choosing from large numbers of correlated "
        "instrumental variables. Genetic Epidemiology 41, 714–725. doi:10.1002/gepi.22077"
    ),
    "Rousseeuw 1987": (
        "Rousseeuw PJ (1987). Silhouettes: a graphical aid to the interpretation and validation "
        "of cluster analysis. Journal of Computational and Applied Mathematics 20, 53–65. "
        "doi:10.1016/0377-0427(87)90125-7"
    ),
    "Aalen and Johansen 1978": (
        "Aalen OO, Johansen S (1978). An empirical transition matrix for non-homogeneous Markov "
        "chains based on censored observations. Scandinavian Journal of Statistics 5, 141–150."
    ),
    "Suissa 2008": (
        "Suissa S (2008). Immortal time bias in pharmacoepidemiology. American Journal of "
        "Epidemiology 167, 492–499."
    ),
    "Lewis et al. 2005": (
        "Lewis JD, Bilker WB, Weinstein RB, Strom BL (2005). The relationship between time since "
        "registration and measured incidence rates in the General Practice Research Database. "
        "Pharmacoepidemiology and Drug Safety 14, 443–451."
    ),
    "Bakk and Kuha 2018": (
        "Bakk Z, Kuha J (2018). Two-step estimation of models between latent classes and external "
        "variables. Psychometrika 83, 871–892. doi:10.1007/s11336-017-9592-7"
    ),
    "Blanche et al. 2013": (
        "Blanche P, Dartigues JF, Jacqmin-Gadda H (2013). Estimating and comparing time-dependent "
        "areas under receiver operating characteristic curves for censored event times with "
        "competing risks. Statistics in Medicine 32, 5381–5397. doi:10.1002/sim.5958"
    ),
    "Varadhan and Roland 2008": (
        "Varadhan R, Roland C (2008). Simple and globally convergent methods for accelerating the "
        "convergence of any EM algorithm. Scandinavian Journal of Statistics 35, 335–353."
    ),
    "Dempster et al. 1977": (
        "Dempster AP, Laird NM, Rubin DB (1977). Maximum likelihood from incomplete data via the "
        "EM algorithm. Journal of the Royal Statistical Society B 39, 1–38."
    ),
}
