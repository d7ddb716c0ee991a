{{- define "slicebook.name" -}}
{{- ternary .Release.Name (printf "%s-slicebook" .Release.Name) (contains "slicebook" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{- define "slicebook.secret" -}}
{{- .Values.existingSecret | default (include "slicebook.name" .) -}}
{{- end }}

{{/* These take the chart's context and a component's name. */}}
{{- define "slicebook.selector" -}}
app.kubernetes.io/name: slicebook
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "slicebook.metadata" -}}
name: {{ include "slicebook.name" (first .) }}{{ if ne (last .) "server" }}-{{ last . }}{{ end }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "slicebook.selector" . | nindent 2 }}
{{- end }}

{{- define "slicebook.podMetadata" -}}
labels: {{- include "slicebook.selector" . | nindent 2 }}
annotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: {{ eq (last .) "server" | ternary "8080" "9469" | quote }}
{{- end }}

{{- define "slicebook.image" -}}
{{- $repository := required "set image.repository to where you pushed the image of deploy/Dockerfile" .Values.image.repository -}}
{{- printf "%s:%v" $repository (.Values.image.tag | default .Chart.AppVersion) | quote -}}
{{- end }}

{{/* Takes the chart's context and a component's values. */}}
{{- define "slicebook.pod" -}}
enableServiceLinks: false
imagePullSecrets: {{ (first .).Values.image.pullSecrets | toJson }}
tolerations: {{ (last .).tolerations | toJson }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") ((last .).nodeSelector | default dict) | toJson }}
{{- end }}

{{- define "slicebook.unprivilegedPod" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
fsGroup: 65532
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "slicebook.unprivilegedContainer" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "slicebook.claim" -}}
accessModes: [ReadWriteOnce]
resources:
  requests: {storage: {{ .size | quote }}}
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* What both collectors' containers have. It ends in the middle of `env`. */}}
{{- define "slicebook.collector" -}}
image: {{ include "slicebook.image" . }}
ports:
  - {name: metrics, containerPort: 9469}
readinessProbe:
  httpGet: {path: /healthz, port: metrics}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 5
env:
  - name: SLICEBOOK_SERVER
    {{- if .Values.server.enabled }}
    value: http://{{ include "slicebook.name" . }}.{{ .Release.Namespace }}.svc
    {{- else }}
    value: {{ required "with server.enabled=false, set remote.url" .Values.remote.url | quote }}
    {{- end }}
  - name: SLICEBOOK_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ include "slicebook.secret" . | quote }}, key: collector-token}
  {{- if .Values.remote.caConfigMap }}
  - {name: SLICEBOOK_CA_FILE, value: /authority/ca.crt}
  {{- end }}
  - {name: SLICEBOOK_SPOOL, value: /spool}
  - {name: SLICEBOOK_METRICS_LISTEN, value: "0.0.0.0:9469"}
  - {name: SLICEBOOK_LOG_FORMAT, value: json}
{{- end }}

{{- define "slicebook.authorityMount" -}}
{{- if .Values.remote.caConfigMap -}}
- {name: authority, mountPath: /authority, readOnly: true}
{{- end }}
{{- end }}

{{- define "slicebook.authorityVolume" -}}
{{- with .Values.remote.caConfigMap -}}
- name: authority
  configMap: {name: {{ quote . }}}
{{- end }}
{{- end }}

{{/* The namespace, selector and port of dcgm-exporter, as JSON. Empty if there is none. */}}
{{- define "slicebook.dcgmExporter" -}}
{{- $wanted := .Values.dcgmExporter }}
{{- $found := dict }}
{{- if and $wanted.enabled $wanted.selector }}
  {{- $found = dict "namespace" (required "with dcgmExporter.selector, set dcgmExporter.namespace" $wanted.namespace) "selector" $wanted.selector "port" $wanted.port }}
{{- else if $wanted.enabled }}
  {{- range (lookup "apps/v1" "DaemonSet" $wanted.namespace "").items }}
    {{- if and (not $found) (contains "dcgm-exporter" .metadata.name) .spec.selector.matchLabels }}
      {{- $port := $wanted.port }}
      {{- range .spec.template.spec.containers }}
        {{- range .ports }}{{ if eq (.name | default "") "metrics" }}{{ $port = .containerPort }}{{ end }}{{ end }}
      {{- end }}
      {{- $found = dict "namespace" .metadata.namespace "selector" .spec.selector.matchLabels "port" $port }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}
