package consumer

// Healthy fails only when work has outlived every timeout, which a restart may mend.
func (c *Consumer) Healthy() error {
	if c.set.DB.Filling() {
		// Batches wait for a ledger to be filled, which takes as long as the table is large.
		c.watchdog.RestartAll()
	}
	return c.watchdog.Overdue()
}
