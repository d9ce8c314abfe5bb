"""The words of a report, in English and Chinese. Text and HTML only lay them out."""
