# A KubeRay RayJob. Its fields follow KubeRay's RayJob guide, but it has not been run.
# Build the image from rayproject/ray:2.61.0-py314-gpu with this project installed, and put load.csv on the
# volume "sweeps". Only the head mounts it. Then: kubectl apply -f rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
spec:
  # To go on after a failure, apply it again with: python -m sweeps resume /work/runs/load
  entrypoint: >-
    python -m sweeps launch --data /work/load.csv --out /work/runs/load
    --set resources.device=cuda --set resources.ranks=2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}   # Ray 2.61 does not start without a token. KubeRay 1.6 makes one for all the pods.
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: head
              image: YOUR_IMAGE
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: work, mountPath: /work}
          volumes:
            - name: work
              persistentVolumeClaim: {claimName: sweeps}
    workerGroupSpecs:
      - groupName: gpus
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_IMAGE
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "2"}
