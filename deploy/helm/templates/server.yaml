{{- if .Values.server.enabled }}
{{- $server := list . "server" }}
{{- $name := include "slicebook.name" . }}
{{- $ingress := .Values.server.ingress }}
{{- $publicUrl := .Values.server.publicUrl }}
{{- if and $ingress.enabled (not $publicUrl) }}
  {{- if not $ingress.tlsSecret }}
    {{- fail "the Ingress would carry tokens over plain HTTP. Set server.ingress.tlsSecret, or server.publicUrl: to https://HOST where TLS ends before the Ingress, or to http://HOST if you mean that" }}
  {{- end }}
  {{- $publicUrl = printf "https://%s" $ingress.host }}
{{- end }}
{{- if and .Values.server.oidc.issuer (not $publicUrl) }}
  {{- fail "server.oidc needs server.publicUrl, or the Ingress" }}
{{- end }}
{{- if not (regexMatch "^[^,=$]{1,100}$" (toString .Values.cluster)) }}
  {{- fail "cluster must have 1 to 100 characters, and none of , = $" }}
{{- end }}
{{- $postgres := .Values.server.postgresSecret }}
{{- if and (gt (int .Values.server.replicas) 1) (not $postgres) }}
  {{- fail "more than one server needs server.postgresSecret" }}
{{- end }}
{{- if not $postgres }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "slicebook.metadata" $server | nindent 2 }}
  annotations:
    # It holds the database, which an uninstall must not take with it.
    helm.sh/resource-policy: keep
spec: {{- include "slicebook.claim" .Values.server.storage | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "slicebook.metadata" $server | nindent 2 }}
spec:
  replicas: {{ int .Values.server.replicas }}
  strategy: {type: {{ empty $postgres | ternary "Recreate" "RollingUpdate" }}}
  selector:
    matchLabels: {{- include "slicebook.selector" $server | nindent 6 }}
  template:
    metadata: {{- include "slicebook.podMetadata" $server | nindent 6 }}
    spec:
      {{- include "slicebook.pod" (list . .Values.server) | nindent 6 }}
      automountServiceAccountToken: false
      securityContext: {{- include "slicebook.unprivilegedPod" . | nindent 8 }}
      containers:
        - name: server
          image: {{ include "slicebook.image" . }}
          command: [slicebook, serve]
          ports:
            - {name: http, containerPort: 8080}
          env:
            - {name: SLICEBOOK_LISTEN, value: "0.0.0.0:8080"}
            {{- if $postgres }}
            - name: SLICEBOOK_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote $postgres }}, key: uri}
            {{- else }}
            - {name: SLICEBOOK_DATABASE, value: "sqlite:///data/slicebook.db"}
            {{- end }}
            - {name: TMPDIR, value: /data}
            - {name: SLICEBOOK_LOG_FORMAT, value: json}
            - {name: SLICEBOOK_KEEP_SAMPLES, value: {{ quote .Values.server.keepSamplesDays }}}
            {{- with .Values.server.keepUsageDays }}
            - {name: SLICEBOOK_KEEP_USAGE, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.server.keepHistoryDays }}
            - {name: SLICEBOOK_KEEP_HISTORY, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.server.historyMemoryMegabytes }}
            - {name: SLICEBOOK_HISTORY_MEMORY, value: {{ quote . }}}
            {{- end }}
            {{- with $publicUrl }}
            - {name: SLICEBOOK_PUBLIC_URL, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.server.webhook.secret }}
            - {name: SLICEBOOK_WEBHOOK_SEVERITY, value: {{ quote $.Values.server.webhook.severity }}}
            - name: SLICEBOOK_WEBHOOK
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: urls}
            - name: SLICEBOOK_WEBHOOK_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: secret, optional: true}
            {{- end }}
            {{- $oidc := .Values.server.oidc }}
            {{- if $oidc.issuer }}
            - {name: SLICEBOOK_OIDC_ISSUER, value: {{ quote $oidc.issuer }}}
            - {name: SLICEBOOK_OIDC_CLIENT_ID, value: {{ required "set server.oidc.clientId" $oidc.clientId | quote }}}
            - {name: SLICEBOOK_OIDC_GROUPS_CLAIM, value: {{ quote $oidc.groupsClaim }}}
            - {name: SLICEBOOK_OIDC_ROLE, value: {{ join "\n" $oidc.roles | required "set server.oidc.roles" | quote }}}
            {{- with $oidc.secret }}
            - name: SLICEBOOK_OIDC_CLIENT_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: client-secret}
            {{- end }}
            {{- end }}
            - name: SLICEBOOK_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "slicebook.secret" . | quote }}, key: admin-token}
            - name: COLLECTOR_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "slicebook.secret" . | quote }}, key: collector-token}
            - {name: SLICEBOOK_COLLECTOR_TOKENS, value: {{ printf "%v=$(COLLECTOR_TOKEN)" .Values.cluster | quote }}}
          # It reads the whole database before it answers.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.server.resources }}
          securityContext: {{- include "slicebook.unprivilegedContainer" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          {{- if $postgres }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ $name }}}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "slicebook.metadata" $server | nindent 2 }}
spec:
  selector: {{- include "slicebook.selector" $server | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "slicebook.metadata" $server | nindent 2 }}
  {{- /* GKE's and Traefik's controllers would serve plain HTTP beside TLS. */}}
  {{- $onlyTls := dict "kubernetes.io/ingress.allow-http" "false" "traefik.ingress.kubernetes.io/router.tls" "true" }}
  annotations: {{ merge dict $ingress.annotations (empty $ingress.tlsSecret | ternary dict $onlyTls) | toJson }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ required "with server.ingress.enabled, set server.ingress.host" $ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: http}}
{{- end }}
{{- end }}
