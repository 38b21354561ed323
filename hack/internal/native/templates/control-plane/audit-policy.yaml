{{auditPolicy -}}
