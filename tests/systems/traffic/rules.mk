TRAFFIC := .envs/traffic
XDS_CLIENTS := tests/systems/traffic/clients
TRAFFIC_PATH := PATH="$(CURDIR)/.envs/polyglot/bin:$$PATH:/usr/sbin"

.PHONY: install-traffic test-traffic caddy

test-traffic: install-traffic
	$(TRAFFIC_PATH) $(PYTEST) tests/systems/traffic $(if $(ONLY),-k '$(ONLY)')

install-traffic: etcd caddy $(TRAFFIC)/go/client $(TRAFFIC)/java/Client.class $(TRAFFIC)/node/main.js
	$(APT_INSTALL) curl jq nginx-light

caddy: .venv/.dev
	$(BIN)/python -c 'from watchbill._proxy.caddy import find_caddy; find_caddy()'

# With the flags and the versions of the discovery suite, so that Go's cache serves both.
$(TRAFFIC)/go/client: $(wildcard $(XDS_CLIENTS)/go/*) | install-polyglot
	$(TRAFFIC_PATH) CGO_ENABLED=0 go -C $(XDS_CLIENTS)/go build \
		-buildvcs=false -gcflags='all=-l -dwarf=false' -ldflags='-s -w' -o '$(CURDIR)/$@'

$(TRAFFIC)/java/Client.class: $(wildcard $(XDS_CLIENTS)/java/*) | install-polyglot
	rm -rf $(@D) && mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && $(TRAFFIC_PATH) MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn --quiet --batch-mode \
		dependency:copy-dependencies -DoutputDirectory=lib
	cd $(@D) && $(TRAFFIC_PATH) javac -cp 'lib/*' Client.java

$(TRAFFIC)/node/main.js: $(wildcard $(XDS_CLIENTS)/node/*) | install-polyglot
	mkdir -p $(@D) && cp $(XDS_CLIENTS)/node/package.json $(@D)
	cd $(@D) && $(TRAFFIC_PATH) npm install --silent --no-audit --no-fund --ignore-scripts
	cp $(XDS_CLIENTS)/node/main.js $@
