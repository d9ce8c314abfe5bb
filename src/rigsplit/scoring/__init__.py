"""From a trace to its scores and its diagnosis. Nothing here touches a sandbox."""
