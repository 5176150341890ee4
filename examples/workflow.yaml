# Counts the primes below 3,000 in two halves. Each file makes an edge, so no step needs `after`.
name: primes
walltime: 2m
retries: 1
steps:
  - name: split
    command: seq 2 1500 > low.txt; seq 1501 2999 > high.txt
    outputs: [low.txt, high.txt]
  - name: low
    command: factor < low.txt | awk 'NF == 2' > low.primes
    inputs: [low.txt]
    outputs: [low.primes]
  - name: high
    command: factor < high.txt | awk 'NF == 2' > high.primes
    inputs: [high.txt]
    outputs: [high.primes]
  - name: count
    command: cat low.primes high.primes | wc -l | tee count.txt
    inputs: [low.primes, high.primes]
    outputs: [count.txt]
