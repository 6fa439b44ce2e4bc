# IMAGERY=/path/to/tiles RESULTS=/path/to/out docker compose -f deploy/compose.yaml run --rm scan
# The network is internal and no port is published, so nothing else can reach the scheduler.
x-tilecar: &tilecar
  image: tilecar
  build: {context: .., dockerfile: deploy/Dockerfile}
  networks: [cluster]
  init: true

services:
  scheduler:
    <<: *tilecar
    command: [dask, scheduler, --no-dashboard]
  worker:
    <<: *tilecar
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 2GB, --no-dashboard]
    volumes: ["${IMAGERY:?the folder of imagery}:/imagery:ro"]
    depends_on: [scheduler]
    restart: on-failure
    deploy: {replicas: 4}
  scan:
    <<: *tilecar
    command: [tilecar, scan, /imagery, -o, /results/cars.gpkg, --scheduler, "tcp://scheduler:8786"]
    volumes: ["${IMAGERY:?the folder of imagery}:/imagery:ro", "${RESULTS:?a folder that user 1000 may write}:/results"]
    depends_on: [worker]

networks:
  cluster: {internal: true}
