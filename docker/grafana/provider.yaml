apiVersion: 1
providers:
  - name: Farpoint
    type: file
    options:
      path: /etc/farpoint
