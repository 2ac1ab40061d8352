"""conf + code -> parquet -> figures and tables -> claims -> paper.

    snakemake [STUDY | FAMILY | measure | figures | claims | paper] [--config scale=smoke run=mine]
"""

from flashkernels.bench.workflow import RULES


include: RULES


rule all:
    input:
        rules.paper.input,
