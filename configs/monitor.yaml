# A buoy that watches three cages in turn. docs/monitor.md explains every setting.
# Only `model` and `cages` are needed. Replace the hosts, which are placeholders.
model: model.xml
site: north-buoy
output: runs/monitor

rate: 2
window_seconds: 60
turn_seconds: 180
max_streams: 2

cages:
  - name: cage-1
    cameras:
      - name: top
        source: rtsp://viewer@cage-1-top.example/stream1
        password_env: CAMERA_PASSWORD
      - name: bottom
        source: rtsp://viewer@cage-1-bottom.example/stream1
        password_env: CAMERA_PASSWORD
  - name: cage-2
    cameras:
      - name: top
        source: udp://0.0.0.0:5002
  - name: cage-3
    cameras:
      - name: top
        source: udp://0.0.0.0:5003

broker:
  host: broker.example
  username: north-buoy
  password_env: BROKER_PASSWORD
topic: farm/north-buoy/records

# A broker on the buoy itself keeps readings coming while the broadband link is down.
sensor_broker:
  host: localhost
  tls: false
sensors:
  - name: oxygen
    topic: sensors/cage-1/oxygen
    cage: cage-1
  - name: temperature
    topic: sensors/buoy

rules:
  - reading: oxygen
    min: 6
  - reading: temperature
    min: 4
    max: 18
  - count: fish
    min: 1

fallback:
  command: [lora-send, --hex, "{payload}"]
  interval_seconds: 300

recording:
  raw: false
  boxes: true
  max_gb: 10
