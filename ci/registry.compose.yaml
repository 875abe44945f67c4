# Two real registries for the tests, started by pytest-docker: one open, one with a login.
# tests/fixtures/registry.py makes their image from this machine's docker-registry program.
services:
  open: &registry
    image: ${TEST_REGISTRY_IMAGE}
    pull_policy: never
    network_mode: host
    stop_grace_period: 0s
    command: [docker-registry, serve, /etc/registry.yml]
    environment:
      REGISTRY_HTTP_ADDR: ${TEST_REGISTRY_OPEN}
  private:
    <<: *registry
    environment:
      REGISTRY_HTTP_ADDR: ${TEST_REGISTRY_PRIVATE}
      REGISTRY_AUTH: htpasswd
      REGISTRY_AUTH_HTPASSWD_REALM: tests
      REGISTRY_AUTH_HTPASSWD_PATH: /etc/htpasswd
