"""The process that runs handlers. A worker starts it, and talks to it as ``queueops.protocol`` says."""
