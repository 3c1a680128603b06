package config

func (r *report) validate(c *Config, _ []string) { nameRoutes(c.Routes) }
func (r *report) checkFiles(*Config)             {}
