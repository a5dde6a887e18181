# Flink's config.yaml in the Compose stack.
env.java.opts.all: "@/opt/flink/java.options"
jobmanager.rpc.address: job
jobmanager.memory.process.size: 1g
taskmanager.memory.process.size: 2g
web.submit.enable: false
metrics.reporter.prometheus.factory.class: org.apache.flink.metrics.prometheus.PrometheusReporterFactory
metrics.reporter.prometheus.port: 9249
