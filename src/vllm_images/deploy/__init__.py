"""Write a plan out for docker run, Compose, Kubernetes and CI."""
