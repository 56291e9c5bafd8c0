"""Read /metrics as Prometheus's own client library parses it."""

from prometheus_client.parser import text_string_to_metric_families


def scrape(site, who="audrey"):
    token = {"Authorization": f"Bearer {site.token(who)}"} if who else {}
    return site.http.get("/metrics", headers=token)


class Scraped:
    def __init__(self, site):
        response = scrape(site)
        assert response.status_code == 200, response.text
        self.text = response.text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def by(self, name, *labels, **only):
        """The sum for each combination of `labels`."""
        found = {}
        for sample in self.samples:
            if (
                sample.name.removeprefix("bizbuddy_") == name
                and only.items() <= sample.labels.items()
            ):
                key = " ".join(sample.labels[label] for label in labels).strip()
                found[key] = found.get(key, 0) + sample.value
        return found

    def total(self, name, **only):
        return self.by(name, **only).get("", 0)
