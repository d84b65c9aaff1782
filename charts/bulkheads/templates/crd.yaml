{{- /* A template, because Helm never upgrades what is in a chart's crds/ folder. */}}
{{- if .Values.crds.enabled }}
{{- range list "crd" "override-crd" }}
{{- $crd := printf "files/%s.yaml" . | $.Files.Get | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "bulkheads.labels" (list $ "crd") | fromYaml) }}
{{- if $.Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false") }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
