cores: all
scheduler: greedy
# A study that was killed resumes from its shards. Jobs take locks of their own, which die with them.
rerun-incomplete: true
nolock: true
# Jobs are then forked from one process, which imports torch once for all of them.
force-use-threads: true
