# What `rigsplit demo` runs. Simulated models answer at once, so the time limits are cut to match.
name: demo
tasks: [builtin]
concurrency: 8
run_limits: {time_multiplier: 0.015}
models:
  - {name: simulated-strong, api: simulated, price: {input: 3, output: 15}}  # made-up prices
  - {name: simulated-weak, api: simulated, price: {input: 0.3, output: 1.2}}
scaffolds:
  - bare
  - {name: full, timeout: {seconds: 8}}
