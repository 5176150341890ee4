# A task for each row of loans.csv. `downbeat submit --wait` brings back a file from each.
name: loans
array:
  table: loans.csv
  max_running: 16
command: [./interest.sh, "{amount}", "{rate}", "{years}"]
outputs: ["owed-{task}.txt"]
walltime: 1m
retries: 1
