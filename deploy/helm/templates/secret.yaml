{{- if not .Values.existingSecret }}
{{- /* An upgrade keeps the tokens that are there. */}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "slicebook.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- include "slicebook.metadata" (list . "server") | nindent 2 }}
data:
  {{- if .Values.server.enabled }}
  {{- range list "admin-token" "collector-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) }}
  {{- end }}
  {{- else }}
  collector-token: {{ required "with server.enabled=false, set remote.token or existingSecret" .Values.remote.token | b64enc }}
  {{- end }}
{{- end }}
