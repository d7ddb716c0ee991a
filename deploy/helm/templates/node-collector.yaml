{{- if .Values.nodeCollector.enabled }}
{{- $node := list . "node" }}
{{- $own := .Values.nodeCollector }}
{{- $exporter := include "slicebook.dcgmExporter" . | fromJson }}
{{- $exporterService := printf "%s-dcgm" (include "slicebook.name" .) }}
{{- $driverFolder := $own.driverFolder | default (contains "-gke" .Capabilities.KubeVersion.GitVersion | ternary "/home/kubernetes/bin/nvidia/lib64" "") }}
{{- $runtimeClass := $own.runtimeClassName | default (empty (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia") | ternary "" "nvidia") }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "slicebook.metadata" $node | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 20%}
  selector:
    matchLabels: {{- include "slicebook.selector" $node | nindent 6 }}
  template:
    metadata: {{- include "slicebook.podMetadata" $node | nindent 6 }}
    spec:
      {{- include "slicebook.pod" (list . $own) | nindent 6 }}
      automountServiceAccountToken: false
      # NVML names processes by their numbers on the host.
      hostPID: true
      {{- with $runtimeClass }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- with $own.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $key, $value := $own.nodeLabels }}
              - matchExpressions:
                  {{- if $value }}
                  - {key: {{ quote $key }}, operator: In, values: [{{ quote $value }}]}
                  {{- else }}
                  - {key: {{ quote $key }}, operator: Exists}
                  {{- end }}
                  # The pod leaves while the MIG manager changes the layout, as NVIDIA's own do.
                  - {key: nvidia.com/mig.config.state, operator: NotIn, values: [pending, rebooting]}
              {{- end }}
      containers:
        - name: collector
          command: [slicebook-collector, node]
          {{- include "slicebook.collector" . | nindent 10 }}
            - name: SLICEBOOK_NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: SLICEBOOK_INTERVAL, value: {{ quote $own.intervalSeconds }}}
            {{- if $exporter }}
            - {name: SLICEBOOK_DCGM, value: "http://{{ $exporterService }}.{{ $exporter.namespace }}.svc:9400/metrics"}
            {{- end }}
            {{- if $driverFolder }}
            - {name: SLICEBOOK_NVML, value: /driver/libnvidia-ml.so.1}
            {{- end }}
            # It sees every card without requesting one.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          resources: {{ toJson $own.resources }}
          # The kubelet's socket is root's, and reading MIG instances needs SYS_ADMIN.
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if or $own.privileged $driverFolder }}
            privileged: true
            {{- else }}
            capabilities: {drop: [ALL], add: [SYS_ADMIN]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            - {name: spool, mountPath: /spool}
            # The folder, since a restarted kubelet makes a new socket.
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if $driverFolder }}
            - {name: driver, mountPath: /driver, readOnly: true}
            {{- end }}
            {{- include "slicebook.authorityMount" . | nindent 12 }}
      volumes:
        - name: spool
          hostPath: {path: {{ printf "%s/%s.%s" $own.spoolFolder .Release.Namespace .Release.Name | quote }}, type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: {{ quote $own.podResourcesFolder }}, type: Directory}
        {{- with $driverFolder }}
        - name: driver
          hostPath: {path: {{ quote . }}, type: Directory}
        {{- end }}
        {{- include "slicebook.authorityVolume" . | nindent 8 }}
{{- with $exporter }}
---
# It leads each node's collector to the exporter on the same node, without any access to the API.
apiVersion: v1
kind: Service
metadata:
  name: {{ $exporterService }}
  namespace: {{ quote .namespace }}
  labels: {{- include "slicebook.selector" $node | nindent 4 }}
spec:
  internalTrafficPolicy: Local
  selector: {{ toJson .selector }}
  ports:
    - {name: metrics, port: 9400, targetPort: {{ int .port }}}
{{- end }}
{{- end }}
