# The coordinator's host runs `coordinator`, and each hospital's host runs `site`.
# docs/deployment.md has the commands.

x-hardened: &hardened
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  coordinator:
    <<: *hardened
    profiles: [coordinator]
    image: fedmore-coordinator
    build:
      context: ../..
      dockerfile: deploy/docker/coordinator.Dockerfile
    ports: ["8443:8443"]
    volumes: ["coordinator:/state"]

  site:
    <<: *hardened
    profiles: [site]
    image: fedmore-site
    build:
      context: ../..
      dockerfile: deploy/docker/site.Dockerfile
    volumes:
      - site:/state
      - ${FEDMORE_DATA:-/srv/fedmore-data}:/data:ro
    # Remove this block on a host without a GPU.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  coordinator:
    name: fedmore-coordinator
  site:
    name: fedmore-site
