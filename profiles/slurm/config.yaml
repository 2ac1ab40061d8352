# Each study is a Slurm job with one GPU and a node to itself. Figures and the paper are made here.
__use_yte__: true
__definitions__:
  - |
    def status_command():
        """A finished job stays in squeue for MinJobAge, and Snakemake may look only every 180 s."""
        import re
        import subprocess

        shown = subprocess.getoutput("scontrol show config")
        config = dict(re.findall(r"^(\w+) *= *(\S+)", shown, re.MULTILINE))
        if "MinJobAge" not in config or config.get("AccountingStorageType", "").endswith("slurmdbd"):
            return "sacct"
        if (age := int(config["MinJobAge"])) == 0 or age >= 240:  # 0 means for ever
            return "squeue"
        raise SystemExit(
            f"This Slurm has no accounting and a MinJobAge of {age} s, so Snakemake "
            "could miss the end of a job and wait for ever. Ask for a MinJobAge of 240 s or more, "
            "or run without the Slurm profile inside one allocation."
        )

executor: slurm
jobs: 8
slurm-status-command: ?status_command()
slurm-init-seconds-before-status-checks: 10
force-use-threads: true
latency-wait: 60
config: [scale=paper]
set-threads:
  study: 2
set-resources:
  study:
    gres: "'gpu:1'"
    slurm_extra: "'--exclusive'"
    runtime: 30  # minutes
    mem_mb: 16000
