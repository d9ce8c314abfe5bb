# What `rigsplit demo` runs. Simulated models answer at once, so the time limits are cut to match.
name: demo
tasks: [builtin]
concurrency: 12
run_limits: {time_multiplier: 0.015}
models:
  - {name: simulated-strong, api: simulated}
  - {name: simulated-weak, api: simulated}
scaffolds:
  - bare
  - {name: full, timeout: {seconds: 8}}
