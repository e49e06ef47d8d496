"""What is wrong with this run of frames?"""

from edgekit.diagnose.audit.tool import AuditReport, audit

__all__ = ["AuditReport", "audit"]
