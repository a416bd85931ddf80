package engine

// ExplainPrivileged adds the remedy to an error that comes from a refusal to run privileged containers.
func ExplainPrivileged(err error) error {
	switch {
	case Says(err, "unable to apply caps"):
		return &Problem{
			Cause: "the engine cannot start privileged containers, " +
				"because it asks for a capability that this machine withholds",
			Remedy: "use Docker 23 or later, which asks only for what it has",
			Err:    err,
		}
	case Says(err, "privileged", "authorization denied"):
		return &Problem{
			Cause:  "the engine refuses to start privileged containers, which nodes must be",
			Remedy: "allow them in its policy, or point DOCKER_HOST at an engine that does",
			Err:    err,
		}
	}
	return err
}
