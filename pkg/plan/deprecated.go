package plan

// Deprecated: Use DryRun.
type Trial = DryRun
