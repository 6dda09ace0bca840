"""Runs the tests and writes a JUnit report, which unittest cannot do by itself."""

import re
import sys
import unittest
from xml.etree import ElementTree

report = ElementTree.Element("testsuite")


class Reporting(unittest.TextTestResult):
    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        classname, _, name = test.id().rpartition(".")
        case = ElementTree.SubElement(report, "testcase", classname=classname, name=name)
        for failed, traceback in self.failures + self.errors:
            if failed is test:
                # The exception follows the last indented frame, and may go on with a diff.
                message = re.split(r"(?m)(?:^  File .*\n(?: .*\n)*)+", traceback)[-1].strip()
                ElementTree.SubElement(case, "failure", message=message)


result = unittest.TextTestRunner(resultclass=Reporting).run(unittest.defaultTestLoader.discover("."))
ElementTree.ElementTree(report).write(sys.argv[1], encoding="utf-8")
sys.exit(not result.wasSuccessful())
