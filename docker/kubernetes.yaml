# The job under the Flink Kubernetes Operator. See docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: farpoint-job
data:
  job.toml: |
    source = "kafka://kafka:9092/readings"
    sink = "kafka://kafka:9092/outliers"
    state_dir = "/state/jobs"
    radius = 2.5
    k = 10
    window = 500
    slide = 10
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: farpoint-state
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: farpoint
spec:
  image: farpoint:0.1.0
  flinkVersion: v2_4
  serviceAccount: flink
  flinkConfiguration:
    env.java.opts.all: "@/opt/flink/java.options"
    kubernetes.entry.path: /usr/bin/env # the image needs no entry script
    high-availability.type: kubernetes
    high-availability.storageDir: file:///state/high-availability
    execution.checkpointing.savepoint-dir: file:///state/savepoints
    # The operator requires this setting, but Farpoint stores checkpoints under state_dir.
    execution.checkpointing.dir: file:///state/jobs
    metrics.reporter.prometheus.factory.class: org.apache.flink.metrics.prometheus.PrometheusReporterFactory
  jobManager:
    resources:
      requests: { cpu: "1", memory: 2Gi }
  taskManager:
    resources:
      requests: { cpu: "2", memory: 3Gi }
  job:
    jarURI: local:///opt/flink/lib/flink-python.jar
    entryClass: org.apache.flink.client.python.PythonDriver
    args: [-py, /opt/flink/farpoint_job.py, run, /etc/farpoint/job.toml]
    parallelism: 2
    upgradeMode: savepoint
  podTemplate:
    spec:
      securityContext: { runAsNonRoot: true, fsGroup: 9999 }
      containers:
        - name: flink-main-container
          ports: [{ name: metrics, containerPort: 9249 }]
          volumeMounts:
            - { name: state, mountPath: /state }
            - { name: job, mountPath: /etc/farpoint, readOnly: true }
      volumes:
        - { name: state, persistentVolumeClaim: { claimName: farpoint-state } }
        - { name: job, configMap: { name: farpoint-job } }
