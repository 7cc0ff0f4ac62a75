"""Read the metrics as Prometheus does. The settings must hold the token."""

from prometheus_client.parser import text_string_to_metric_families

URL = "/queue/metrics"
TOKEN = {"Authorization": "Bearer s3cret"}


def scrape(client):
    """Each value, under its name and its labels' values in the order of the labels' names."""
    response = client.get(URL, headers=TOKEN)
    assert response.status_code == 200
    return {
        (sample.name.removeprefix("queueops_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }
