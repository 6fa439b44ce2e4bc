# One scan on the Dask operator. Set the image, and provide the volume claims `imagery` and `results`.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: tilecar
spec:
  job:
    spec:
      restartPolicy: Never  # the operator removes the workers only once this pod has succeeded or failed
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: job
          image: &image tilecar:0.1.0
          # Each attempt goes on from the journal. Status 3 means written, with failed ground, and 2 is wrong usage.
          command:
            - sh
            - -c
            - |
              for attempt in 1 2 3; do
                tilecar scan /imagery -o /results/cars.gpkg --scheduler "$DASK_SCHEDULER_ADDRESS"
                case $? in 0|3) exit 0;; 2) exit 2;; esac
              done
              exit 1
          resources: {requests: {cpu: "1", memory: 4Gi}}
          volumeMounts:
            - &mount {name: imagery, mountPath: /imagery, readOnly: true}
            - {name: results, mountPath: /results}
      volumes:
        - &imagery {name: imagery, persistentVolumeClaim: {claimName: imagery, readOnly: true}}
        - {name: results, persistentVolumeClaim: {claimName: results}}
  cluster:
    spec:
      worker:
        replicas: 16
        spec:
          securityContext: *user
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --no-dashboard]
              resources: {requests: {cpu: "1", memory: 1Gi}, limits: {memory: 2Gi}}
              volumeMounts: [*mount]
          volumes: [*imagery]
      scheduler:
        spec:
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              resources: {requests: {cpu: "1", memory: 1Gi}}
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: tilecar, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
            - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
---
# Whoever reaches a Dask port can run code, so only the scan's own pods and the operator may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tilecar
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: tilecar}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: tilecar}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
