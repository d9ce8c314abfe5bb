"""Any program as the agent: it runs in the sandbox, and reaches its model through a recording proxy."""
